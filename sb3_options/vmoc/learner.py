"""What VMOC's settings mean when they are ``"auto"``."""

from typing import Any

from stable_baselines3.common.utils import FloatSchedule, update_learning_rate
from torch import Tensor

from sb3_options.common.surveying import Surveyor
from sb3_options.replay.returns import terminating_share
from sb3_options.replay.views import OptionSamples, SequenceSamples
from sb3_options.vmoc.policies import MlpOptionPolicy

#: Observation statistics move slowly, so one batch in this many is enough for them.
_NORMALIZER_INTERVAL = 8
#: ``learning_rate="auto"`` starts at the first, and with a categorical critic falls to the second over so many updates.
_FIRST_RATE, _LAST_RATE, _DECAY_UPDATES = 1e-3, 3e-4, 100_000
#: ``n_steps="auto"`` where episodes mostly end by the task's own rule. Longer returns bring the news of an ending back
#: sooner. Where there is none, they only add the noise of older policies.
_STEPS_BEFORE_ENDINGS = 3


class Learner(Surveyor):
    """The part of VMOC that is the same for any options."""

    policy: MlpOptionPolicy
    policy_delay: int | str

    #: What ``n_steps="auto"`` stands for at present.
    _automatic_steps = 1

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

    def _take_step(self, arguments: tuple[Any, ...]) -> tuple[tuple[str, ...], Tensor]:
        metrics, policy = super()._take_step(arguments), self.policy
        if policy.average is not None and policy.controller.actor.output.weight.grad is not None:
            policy.average.follow(policy.encoder, policy.controller)
        if policy.skills is not None and policy.skills.learner.actor.output.weight.grad is not None:
            policy.skills.average.take_in(policy.skills.learner)
        return metrics

    def _survey_if_due(self) -> bool:
        buffer, surveyed = self.replay_buffer, super()._survey_if_due()
        if surveyed and self._categorical:
            self._automatic_steps = _STEPS_BEFORE_ENDINGS if terminating_share(buffer) > 0.5 and not buffer.hindsight else 1
            buffer.n_steps = self._horizon()
        return surveyed
