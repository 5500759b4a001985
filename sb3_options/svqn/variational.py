"""The variational bound that shapes a belief: the four terms of the SVQN paper's Section 4.3, and the prior's prediction."""

from dataclasses import dataclass

import torch as th

from sb3_options.learner.objective import Loss, Transitions
from sb3_options.losses.values import gaussian_kl, reconstruction_error, standard_kl
from sb3_options.networks.distributions import sample_gaussian
from sb3_options.support.averages import masked_mean
from sb3_options.svqn.generative import GenerativeModel
from sb3_options.svqn.prediction import Prediction


@dataclass
class VariationalBound(Prediction):
    """Each term is a mean over real steps and over dimensions. ``weight`` is the prediction's.

    :param relative: Measure the decoded images and discrete parts against their variance.
    """

    predictor: GenerativeModel
    kl_coef: float
    reconstruction_coef: float
    relative: bool

    def __call__(self, batch: Transitions) -> Loss:
        assert batch.windows is not None and batch.posterior is not None
        model, length = self.predictor, len(batch.windows.mask)
        hidden = self.hidden(batch)
        # A row's prior and this posterior are both about the state that its action leads to.
        prior, posterior = model.prior(hidden), [part[1 : length + 1].flatten(0, 1) for part in batch.posterior]
        kl = masked_mean(gaussian_kl(*posterior, *prior).mean(-1), batch.mask)
        prior_kl = masked_mean(standard_kl(*prior).mean(-1), batch.mask)

        guesses = [model.with_latents(hidden, latents) for latents in (sample_gaussian(*posterior), prior.mean)]
        reconstruction, prediction = self.errors(batch, guesses, self.relative)

        # The previous latent state is the inner VAE's data, so no gradient makes it easier to reconstruct.
        condition = th.cat([batch.features.detach()[:, : prior.mean.shape[1]], self.belief.head.encode(batch.actions)], -1)
        prior_reconstruction = reconstruction_error(model.prior_decoder(sample_gaussian(*prior)), condition, batch.mask, False)

        total = (
            self.kl_coef * (kl + prior_kl)
            + self.reconstruction_coef * (reconstruction[0] + reconstruction[1] + prior_reconstruction)
            + self.weight * (prediction[0] + prediction[1])
        )
        metrics = {"kl": kl, "prior_kl": prior_kl, "prior_reconstruction_loss": prior_reconstruction}
        for name, (of_observation, of_reward) in {"reconstruction": reconstruction, "prediction": prediction}.items():
            metrics |= {f"{name}_loss": of_observation, f"reward_{name}_loss": of_reward}
        return Loss(total, metrics)
