"""Beliefs: what an agent makes of its episode so far."""

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_options.networks.changes import Changes
from sb3_options.networks.cores import RecurrentCore
from sb3_options.networks.distributions import Gaussian
from sb3_options.networks.echo import Echo
from sb3_options.networks.heads import ActionHead
from sb3_options.networks.normalization import RunningMean
from sb3_options.support.spaces import TensorObservation


class Belief(nn.Module):
    """A recurrent core over features and previous actions. Its state is ``(recurrent state, previous action)``.

    :param rnn_type: ``"gru"``, ``"lstm"``, or ``None`` for no memory.
    :param changes: If given, they join the features, and the belief ends with both. Their state ends the recurrent one.
    :param echo: If given, what is read from it follows the core's output in the belief, and its state the core's.
    :param shows_features: End the belief with the features even without changes.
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
        echo: Echo | None = None,
        shows_features: bool = False,
    ) -> None:
        super().__init__()
        self.head, self.use_previous_action, self.changes, self.echo = head, use_previous_action, changes, echo
        self.size = hidden_size + (0 if echo is None else echo.recall.out_features)
        self.shows_features = shows_features or changes is not None
        n_features += 0 if changes is None else changes.size
        self.size += n_features * self.shows_features
        self.embedding = nn.Sequential(nn.Linear(n_features + head.size * use_previous_action, hidden_size), activation_fn())
        self.memory = RecurrentCore(hidden_size, hidden_size, rnn_type, activation_fn)
        #: The size of the TD loss, against which other losses on the belief are weighed.
        self.td_scale = RunningMean(window=100)

    def acting_networks(self) -> list[str]:
        """The paths of the networks whose weights are averaged for ``predict``."""
        return ["embedding", "memory", *(name for name in ("changes", "echo") if getattr(self, name) is not None)]

    def _state_sizes(self) -> list[int]:
        return [0 if part is None else part.state_size for part in (self.memory, self.echo, self.changes)]

    def initial_state(self, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros((n_envs, sum(self._state_sizes())), np.float32), self.head.no_actions(n_envs)

    def embed(self, features: Tensor, previous_actions: Tensor) -> Tensor:
        """The core's inputs, from two (time, batch, ...)."""
        if self.use_previous_action:
            features = th.cat([features, self.head.encode(previous_actions)], dim=-1)
        return self.embedding(features)

    def observe(self, features: Tensor, previous_actions: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The core's outputs over a sequence, and its last state. Acting and training both come through here."""
        return self.memory(self.embed(features, previous_actions), state)

    def step(
        self, observation: TensorObservation, inputs: TensorObservation, features: Tensor, state: Tensor, previous: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The belief after one more step, (batch, size), and the next recurrent state.

        :param inputs: The preprocessed observation.
        :param previous: The previous actions.
        """
        of_core, of_echo, of_changes = state.split(self._state_sizes(), dim=1)
        beside, carried = [], []
        if self.echo is not None:
            carried.append(self.echo.step(self.echo.channels(inputs), of_echo))
            beside.append(self.echo(carried[-1]))
        if self.changes is not None:
            changes, of_changes = self.changes.step(observation, of_changes)
            features = th.cat([features, changes], dim=-1)
            carried.append(of_changes)
        beside += [features] * self.shows_features
        outputs, of_core = self.observe(
            features[None], previous[None, :, None] if previous.dim() == 1 else previous[None], of_core
        )
        return th.cat([self.for_acting(outputs[0]), *beside], dim=-1), th.cat([of_core, *carried], dim=-1)

    def last_changes(self, beliefs: Tensor) -> Tensor | float:
        """The changes that these beliefs end with, in the observation's units and without a gradient. 0 if they hold none."""
        return 0.0 if self.changes is None else self.changes.scale.undo(beliefs.detach()[:, -self.changes.size :])

    def for_acting(self, outputs: Tensor) -> Tensor:
        """The belief, given the core's outputs."""
        return outputs

    def for_training(self, outputs: Tensor) -> tuple[Tensor, Gaussian | None]:
        """The same over windows, and the posterior over any latent state."""
        return outputs, None
