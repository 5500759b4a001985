"""What VMOC's settings mean when they are ``"auto"``, and the survey of the replay buffer that some of them rest on."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import FloatSchedule, update_learning_rate
from torch import Tensor

from sb3_options.common.algorithm import StatefulAlgorithm
from sb3_options.networks.option_controller import CategoricalOptionController
from sb3_options.replay.returns import LONGEST_RETURN, largest_return, terminating_share
from sb3_options.replay.samplers import random_envs
from sb3_options.replay.views import OptionSamples, SequenceSamples
from sb3_options.vmoc.policies import MlpOptionPolicy

#: Observation statistics move slowly, so one batch in this many is enough for them.
_NORMALIZER_INTERVAL = 8
#: ``learning_rate="auto"`` starts at the first, and with a categorical critic falls to the second over so many updates.
_FIRST_RATE, _LAST_RATE, _DECAY_UPDATES = 1e-3, 3e-4, 100_000
#: The updates between two surveys of a small buffer's returns.
_SURVEY_INTERVAL = 100
#: ``n_steps="auto"`` where episodes mostly end by the task's own rule. Longer returns bring the news of an ending back
#: sooner. Where there is none, they only add the noise of older policies.
_STEPS_BEFORE_ENDINGS = 3
#: The relabelled steps in which a survey looks for the largest reward.
_RELABELLED_STEPS = 1024


class Learner(StatefulAlgorithm):
    """The part of VMOC that is the same for any options."""

    policy: MlpOptionPolicy
    policy_delay: int | str

    #: What ``n_steps="auto"`` stands for at present.
    _automatic_steps = 1
    #: Whether the next update has to survey the buffer, because a call of ``learn`` has begun.
    _survey_is_due = True

    @property
    def _categorical(self) -> bool:
        return self.policy.critic_type == "categorical"

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = FloatSchedule(_FIRST_RATE if self.learning_rate == "auto" else self.learning_rate)

    def _update_learning_rate(self, optimizers: Any) -> None:
        if self.learning_rate != "auto" or not self._categorical:
            return super()._update_learning_rate(optimizers)
        # It follows the updates and not the progress, so it goes on smoothly when a run is extended.
        rate = _FIRST_RATE + (_LAST_RATE - _FIRST_RATE) * min(self._n_updates / _DECAY_UPDATES, 1.0)
        self.logger.record("train/learning_rate", rate)
        update_learning_rate(optimizers, rate)

    def _buffer_arguments(self) -> dict[str, Any]:
        return super()._buffer_arguments() | {"n_steps": self._horizon()}

    def _horizon(self) -> int:
        return self._automatic_steps if isinstance(self.n_steps, str) else self.n_steps

    def _delay(self) -> int:
        return 1 + self._categorical if isinstance(self.policy_delay, str) else self.policy_delay

    def _update_observation_statistics(self, samples: OptionSamples | SequenceSamples, updates: int) -> None:
        if updates % _NORMALIZER_INTERVAL == 0 and self._normalizes_observations() and not self.policy.upkeep.frozen:
            frames, mask = samples.observations, None
            if isinstance(samples, SequenceSamples):
                frames, mask = samples.trained_frames(), samples.mask.flatten()
            self.policy.encoder.update_statistics(frames, mask, _NORMALIZER_INTERVAL)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_survey_is_due"]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._survey_is_due = True
        return super()._setup_learn(*args, **kwargs)

    def _survey_if_due(self) -> bool:
        """Now and then, fit the critic's atoms and the number of steps in a target to the buffer's episodes."""
        controller, buffer = self.policy.controller, self.replay_buffer
        # A survey reads the whole buffer, so a large one is surveyed less often.
        interval = _SURVEY_INTERVAL * (1 + buffer.size() * buffer.n_envs // 100_000)
        if not buffer.size() or (self._n_updates % interval and not self._survey_is_due):
            return False
        self._survey_is_due = False
        if isinstance(controller, CategoricalOptionController):
            self._follow_returns(controller.largest_return, controller.largest_bonus())
            self._automatic_steps = _STEPS_BEFORE_ENDINGS if terminating_share(buffer) > 0.5 and not buffer.hindsight else 1
            buffer.n_steps = self._horizon()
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
