"""Keeping a categorical critic's atoms around the returns in the replay buffer."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from torch import Tensor

from sb3_options.common.algorithm import StatefulAlgorithm
from sb3_options.networks.controllers import CategoricalController
from sb3_options.replay.returns import LONGEST_RETURN, largest_return
from sb3_options.replay.samplers import random_envs

#: The updates between two surveys of a small buffer's returns.
_SURVEY_INTERVAL = 100
#: The relabelled steps in which a survey looks for the largest reward.
_RELABELLED_STEPS = 1024


class Surveyor(StatefulAlgorithm):
    """An algorithm that looks over its whole buffer now and then."""

    #: Whether the next update has to survey the buffer, because a call of ``learn`` has begun.
    _survey_is_due = True

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_survey_is_due"]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._survey_is_due = True
        return super()._setup_learn(*args, **kwargs)

    def _survey_if_due(self) -> bool:
        """Return whether the buffer was surveyed."""
        controller, buffer = self.policy.controller, self.replay_buffer
        # A survey reads the whole buffer, so a large one is surveyed less often.
        interval = _SURVEY_INTERVAL * (1 + buffer.size() * buffer.n_envs // 100_000)
        if not buffer.size() or (self._n_updates % interval and not self._survey_is_due):
            return False
        self._survey_is_due = False
        if isinstance(controller, CategoricalController):
            self._follow_returns(controller.largest_return, controller.largest_bonus())
        return True

    def _follow_returns(self, largest: Tensor, bonus: float = 0.0) -> None:
        """Bring a critic's largest return up to date with the buffer's, plus that of a ``bonus`` at every step."""
        # A sudden change of unit would spoil the values that the critic has, so it shrinks slowly.
        largest.fill_(max(self._largest_return() + self._paid_for_ever(bonus), 0.99 * float(largest)))

    def _paid_for_ever(self, reward: float) -> float:
        return reward / max(1 - self.gamma, 1 / LONGEST_RETURN)

    def _largest_return(self) -> float:
        buffer, normalizer = self.replay_buffer, self._replay_normalizer
        if buffer.hindsight is None:
            return largest_return(buffer, normalizer)
        # No stored episode shows what relabelled goals pay, and the agent may stay at one for ever.
        rows = np.random.randint(buffer.size(), size=_RELABELLED_STEPS)
        envs = random_envs(buffer, rows)
        rewards = buffer.read_returns(rows, envs, np.ones_like(rows), normalizer, buffer.hindsight.draw(buffer, rows, envs))[0]
        return self._paid_for_ever(float(abs(rewards).max()))
