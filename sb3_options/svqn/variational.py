"""The variational bound that shapes a belief: the four terms of the SVQN paper's Section 4.3."""

from dataclasses import dataclass

import torch as th
from torch import Tensor

from sb3_options.learner.objective import Loss, Objective, Transitions
from sb3_options.losses.values import gaussian_kl, reconstruction_error, standard_kl
from sb3_options.networks.distributions import sample_gaussian
from sb3_options.networks.normalization import Preprocessor
from sb3_options.replay.views import SequenceSamples
from sb3_options.support.averages import masked_mean
from sb3_options.support.spaces import map_parts, parts
from sb3_options.svqn.generative import VariationalBelief

#: Neighbouring images are alike, so only one in this many is decoded.
_IMAGE_STRIDE = 8


def rows_to_decode(mask: Tensor) -> Tensor:
    """A few of the real steps, as rows of the flattened windows."""
    return th.multinomial(mask.flatten(), max(mask.numel() // _IMAGE_STRIDE, 8), replacement=True)


@dataclass
class VariationalBound(Objective):
    """Each term is a mean over real steps and over dimensions.

    :param relative: Measure the observations' reconstruction against their variance.
    """

    belief: VariationalBelief
    preprocessor: Preprocessor
    kl_coef: float
    reconstruction_coef: float
    relative: bool

    def __call__(self, batch: Transitions) -> Loss:
        assert batch.windows is not None and batch.latents is not None
        model, windows, length = self.belief.model, batch.windows, len(batch.windows.mask)
        mean, log_std, samples = (part[1 : length + 1].flatten(0, 1) for part in batch.latents)

        # The previous latent state is the inner VAE's data, so no gradient makes it easier to reconstruct.
        previous = [batch.latents.samples[:length].detach(), self.belief.head.encode(windows.previous_actions[:length])]
        condition = th.cat(previous, dim=-1).flatten(0, 1)
        prior = model.prior(condition)

        kl = masked_mean(gaussian_kl(mean, log_std, *prior).mean(-1), batch.mask)
        prior_kl = masked_mean(standard_kl(*prior).mean(-1), batch.mask)
        prior_reconstruction = reconstruction_error(model.prior_decoder(sample_gaussian(*prior)), condition, batch.mask, False)
        reconstruction = self._observation_error(windows, samples)

        total = self.kl_coef * (kl + prior_kl) + self.reconstruction_coef * (reconstruction + prior_reconstruction)
        errors = {"reconstruction_loss": reconstruction, "prior_reconstruction_loss": prior_reconstruction}
        return Loss(total, {"kl": kl, "prior_kl": prior_kl, **errors})

    def _observation_error(self, windows: SequenceSamples, latents: Tensor) -> Tensor:
        """The reconstruction error, averaged over the observation's parts."""
        frames = windows.trained_frames()
        mask: Tensor | None = windows.mask.flatten()
        if self.belief.model.has_images:
            rows = rows_to_decode(windows.mask)
            frames, latents, mask = map_parts(lambda part: part[rows], frames), latents[rows], None
        targets, decoded = parts(self.preprocessor(frames)), self.belief.model.decode(latents)
        return th.stack([reconstruction_error(decoded[key], targets[key], mask, self.relative) for key in decoded]).mean()
