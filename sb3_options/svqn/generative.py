"""The SVQN paper's two generative models: the belief has the posterior, and the predictor all else."""

import torch as th
from torch import Tensor, nn

from sb3_options.networks.beliefs import Belief
from sb3_options.networks.distributions import Gaussian, sample_gaussian
from sb3_options.networks.layers import perceptron
from sb3_options.support.spaces import ObservationLayout
from sb3_options.svqn.predictor import Predictor


class GaussianHead(nn.Linear):
    """A diagonal Gaussian whose log standard deviation lies between -5 and 1."""

    def forward(self, inputs: Tensor) -> Gaussian:  # type: ignore[override]
        mean, spread = super().forward(inputs).chunk(2, dim=-1)
        return Gaussian(mean, 6 * spread.sigmoid() - 5)


class VariationalBelief(Belief):
    """A belief that starts with a latent state. The agent acts on the mean of the posterior q(s | the core's output)."""

    def add_posterior(self, latent_dim: int, keep_outputs: bool) -> None:
        """:param keep_outputs: Whether the belief goes on with the core's output. If not, training draws the latent state."""
        self.posterior, self.keep_outputs = GaussianHead(self.memory.hidden_size, 2 * latent_dim), keep_outputs
        self.size += latent_dim if keep_outputs else latent_dim - self.memory.hidden_size

    def acting_networks(self) -> list[str]:
        return [*super().acting_networks(), "posterior"]

    def for_acting(self, outputs: Tensor) -> Tensor:
        mean = self.posterior(outputs).mean
        return th.cat([mean, outputs], dim=-1) if self.keep_outputs else mean

    def for_training(self, outputs: Tensor) -> tuple[Tensor, Gaussian | None]:
        posterior = self.posterior(outputs)
        return th.cat([posterior.mean, outputs], dim=-1) if self.keep_outputs else sample_gaussian(*posterior), posterior


class GenerativeModel(Predictor):
    """The conditional prior p(s | previous belief, action) with its own decoder, and the decoder of what a step brings.

    A latent state from the posterior decodes to the paper's reconstruction, and the prior's mean to a prediction.

    :param conditioned: Whether the decoder sees the prior's hidden layer too, which leaves only what is new to the latent
        state. It then gives a vector's change. If not, it is the paper's p(observation | s).
    """

    def __init__(
        self,
        layout: ObservationLayout,
        belief_size: int,
        action_size: int,
        width: int,
        activation_fn: type[nn.Module],
        latent_dim: int,
        conditioned: bool,
    ) -> None:
        super().__init__(layout, belief_size + action_size, width, activation_fn, of_changes=conditioned)
        self.conditioned, self.prior = conditioned, GaussianHead(width, 2 * latent_dim)
        self.prior_decoder = perceptron(latent_dim, latent_dim + action_size, [2 * latent_dim], activation_fn)
        self.from_latent, self.activation = nn.Linear(latent_dim, width, bias=False), activation_fn()
        if conditioned:
            nn.init.zeros_(self.from_latent.weight)

    def with_latents(self, hidden: Tensor, latents: Tensor) -> Tensor:
        """The decoder's features, from the prior's hidden layer and a latent state."""
        drawn = self.from_latent(latents)
        return self.activation(drawn + hidden if self.conditioned else drawn)

    def expected_features(self, hidden: Tensor) -> Tensor:
        return self.with_latents(hidden, self.prior(hidden).mean)
