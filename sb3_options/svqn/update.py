"""The variational half of an SVQN update."""

from typing import NamedTuple

import torch as th
from torch import Tensor

from sb3_options.networks.distributions import sample_gaussian
from sb3_options.recurrent.buffer import SequenceSamples
from sb3_options.support.spaces import map_parts, parts
from sb3_options.support.tensors import masked_mean
from sb3_options.svqn.losses import gaussian_kl, reconstruction_error, standard_kl
from sb3_options.svqn.policies import MlpPolicy

#: Neighbouring images are alike, so only one in this many is decoded.
_IMAGE_STRIDE = 8


class VariationalLosses(NamedTuple):
    """The four terms of the paper's Section 4.3. Each is a mean over real steps and over dimensions."""

    kl: Tensor
    prior_kl: Tensor
    reconstruction_loss: Tensor
    prior_reconstruction_loss: Tensor


def infer(
    policy: MlpPolicy, batch: SequenceSamples, state: Tensor, outputs: Tensor, relative: bool
) -> tuple[Tensor, VariationalLosses]:
    """Sample the latent states over a batch, (time, batch, latent), and work out their losses.

    :param state: The recurrent state before the windows, whose posterior conditions the first step's prior.
    :param relative: Measure the observations' reconstruction against their variance.
    """
    model, length = policy.model, len(batch.mask)
    before = state[None, :, : policy.hidden_size] if policy.memory.state_size else th.zeros_like(outputs[:1])
    mean, log_std = model.posterior(th.cat([before, outputs]))
    latents = sample_gaussian(mean, log_std)

    # The previous latent state is the inner VAE's data, so no gradient makes it easier to reconstruct.
    condition = th.cat([latents[:length].detach(), policy.encode_actions(batch.previous_actions[:length])], dim=-1)
    prior = model.prior(condition)
    decoded = model.prior_decoder(sample_gaussian(*prior))
    return latents[1:], VariationalLosses(
        kl=masked_mean(gaussian_kl(mean[1 : length + 1], log_std[1 : length + 1], *prior).mean(-1), batch.mask),
        prior_kl=masked_mean(standard_kl(*prior).mean(-1), batch.mask),
        reconstruction_loss=_observation_loss(policy, batch, latents[1 : length + 1], relative),
        prior_reconstruction_loss=reconstruction_error(
            decoded.flatten(0, 1), condition.flatten(0, 1), batch.mask.flatten(), False
        ),
    )


def _observation_loss(policy: MlpPolicy, batch: SequenceSamples, latents: Tensor, relative: bool) -> Tensor:
    """The reconstruction error, averaged over the observation's parts."""
    frames = map_parts(lambda part: part[: len(latents)].flatten(0, 1), batch.observations)
    latents = latents.flatten(0, 1)
    mask: Tensor | None = batch.mask.flatten()
    if policy.model.has_images:
        rows = th.multinomial(batch.mask.flatten(), max(len(latents) // _IMAGE_STRIDE, 8), replacement=True)
        frames, latents, mask = map_parts(lambda part: part[rows], frames), latents[rows], None
    targets, decoded = parts(policy.preprocessor(frames)), policy.model.decode(latents)
    return th.stack([reconstruction_error(decoded[key], targets[key], mask, relative) for key in decoded]).mean()
