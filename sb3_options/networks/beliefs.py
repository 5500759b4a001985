"""Beliefs: what an agent makes of its episode so far."""

from typing import NamedTuple

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_options.networks.changes import Changes
from sb3_options.networks.cores import RecurrentCore
from sb3_options.networks.heads import ActionHead
from sb3_options.networks.normalization import RunningMean
from sb3_options.support.spaces import TensorObservation


class Latents(NamedTuple):
    """The posterior over the latent state, and a sample: (1 + time, batch, latent), from the step before the windows."""

    mean: Tensor
    log_std: Tensor
    samples: Tensor


class Belief(nn.Module):
    """A recurrent core over features and previous actions. Its state is ``(recurrent state, previous action)``.

    :param rnn_type: ``"gru"``, ``"lstm"``, or ``None`` for no memory.
    :param changes: If given, they join the features, and the belief ends with both. Their state follows the core's.
    """

    def __init__(
        self,
        n_features: int,
        head: ActionHead,
        hidden_size: int,
        rnn_type: str | None,
        use_previous_action: bool,
        activation_fn: type[nn.Module],
        changes: Changes | None = None,
    ) -> None:
        super().__init__()
        self.head, self.use_previous_action, self.changes = head, use_previous_action, changes
        self.size = hidden_size
        if changes is not None:
            n_features += changes.size
            self.size += n_features
        self.embedding = nn.Sequential(nn.Linear(n_features + head.size * use_previous_action, hidden_size), activation_fn())
        self.memory = RecurrentCore(hidden_size, hidden_size, rnn_type, activation_fn)
        #: The size of the TD loss, against which other losses on the belief are weighed.
        self.td_scale = RunningMean(window=100)

    def acting_networks(self) -> list[str]:
        """The paths of the networks whose weights are averaged for ``predict``."""
        return ["embedding", "memory", *(["changes"] if self.changes is not None else [])]

    def initial_state(self, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
        size = self.memory.state_size + (0 if self.changes is None else self.changes.state_size)
        return np.zeros((n_envs, size), np.float32), self.head.no_actions(n_envs)

    def embed(self, features: Tensor, previous_actions: Tensor) -> Tensor:
        """The core's inputs, from two (time, batch, ...)."""
        if self.use_previous_action:
            features = th.cat([features, self.head.encode(previous_actions)], dim=-1)
        return self.embedding(features)

    def observe(self, features: Tensor, previous_actions: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The core's outputs over a sequence, and its last state. Acting and training both come through here."""
        return self.memory(self.embed(features, previous_actions), state)

    def step(
        self, observation: TensorObservation, features: Tensor, state: Tensor, previous_actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The belief after one more step, (batch, size), and the next recurrent state."""
        if self.changes is None:
            return self._step_core(features, state, previous_actions)
        changes, carried = self.changes.step(observation, state[:, self.memory.state_size :])
        features = th.cat([features, changes], dim=-1)
        beliefs, state = self._step_core(features, state[:, : self.memory.state_size], previous_actions)
        return th.cat([beliefs, features], dim=-1), th.cat([state, carried], dim=-1)

    def _step_core(self, features: Tensor, state: Tensor, previous_actions: Tensor) -> tuple[Tensor, Tensor]:
        previous_actions = previous_actions[None, :, None] if previous_actions.dim() == 1 else previous_actions[None]
        outputs, state = self.observe(features[None], previous_actions, state)
        return self.for_acting(outputs[0]), state

    def last_changes(self, beliefs: Tensor) -> Tensor | float:
        """The changes that these beliefs end with, in the observation's units and without a gradient. 0 if they hold none."""
        return 0.0 if self.changes is None else self.changes.scale.undo(beliefs.detach()[:, -self.changes.size :])

    def for_acting(self, outputs: Tensor) -> Tensor:
        """The belief, given the core's outputs."""
        return outputs

    def for_training(self, outputs: Tensor, state: Tensor) -> tuple[Tensor, Latents | None]:
        """The beliefs over windows that start from ``state``, and any latent states that were drawn for them."""
        return self.for_acting(outputs), None
