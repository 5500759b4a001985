"""SVQN's policies: a recurrent policy with a variational belief state."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from sb3_options.recurrent.policy import RecurrentPolicy
from sb3_options.support import checks
from sb3_options.svqn.networks import VariationalModel


class MlpPolicy(RecurrentPolicy):
    """SVQN's policy for vector observations. It acts on the posterior's mean, and trains on samples from it.

    :param latent_dim: The size of the latent state.
    :param q_input: What values and actions are computed from: the ``"latent"`` state alone, as in the paper,
        or ``"both"`` that and the recurrent core's output.
    :param kwargs: See :class:`~sb3_options.recurrent.policy.RecurrentPolicy`.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        *,
        latent_dim: int = 32,
        q_input: str = "both",
        **kwargs: Any,
    ) -> None:
        self.latent_dim = checks.whole(1)("latent_dim", latent_dim)
        self.q_input = checks.choice("both", "latent")("q_input", q_input)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _build_belief(self) -> int:
        space = self.layout.extractor_space()
        self.model = VariationalModel(space, self.action_size, self.hidden_size, self.latent_dim, self.activation_fn)
        return self.latent_dim + self.hidden_size * (self.q_input == "both")

    def belief(self, outputs: Tensor, latents: Tensor | None = None) -> Tensor:
        latents = self.model.posterior(outputs)[0] if latents is None else latents
        # The latent state comes first, so that it can be read back from a belief.
        return th.cat([latents, outputs], dim=-1) if self.q_input == "both" else latents


class CnnPolicy(MlpPolicy):
    """SVQN's policy for images, with the Nature CNN."""

    default_extractor = NatureCNN


class MultiInputPolicy(MlpPolicy):
    """SVQN's policy for ``Dict`` observations, or any others: images go through a CNN, and the rest is flattened."""

    default_extractor = None
