"""Training a belief to predict."""

from dataclasses import dataclass

import torch as th
from torch import Tensor

from sb3_options.learner.objective import Loss, Objective, Transitions
from sb3_options.losses.values import reconstruction_error
from sb3_options.networks.beliefs import Belief
from sb3_options.networks.normalization import Preprocessor
from sb3_options.replay.views import SequenceSamples
from sb3_options.support.averages import masked_mean
from sb3_options.support.spaces import map_parts, parts
from sb3_options.svqn.predictor import Predictor
from sb3_options.svqn.variational import rows_to_decode


@dataclass
class Prediction(Objective):
    """The share of the next observation's variance that is left unexplained, plus that of the reward's."""

    predictor: Predictor
    belief: Belief
    preprocessor: Preprocessor
    weight: float

    def __call__(self, batch: Transitions) -> Loss:
        batch = batch.padded or batch
        assert batch.windows is not None
        predictor, windows, beliefs = self.predictor, batch.windows, batch.features[:, : self.belief.size]
        features = predictor(beliefs, self.belief.head.encode(batch.actions))

        rewards = batch.rewards if windows.step_rewards is None else windows.step_rewards.flatten()
        frames, next_frames = parts(windows.trained_frames()), parts(windows.trained_frames(ahead=1))
        outcomes = predictor.outcomes(frames, next_frames, rewards, self.belief.last_changes(beliefs))
        errors = masked_mean((predictor.numbers(features) - predictor.scale(outcomes)).square(), batch.mask, per_feature=True)

        of_parts = [errors[:-1].mean()] if predictor.n_changes else []
        of_observation = th.stack(of_parts + self._other_errors(windows, features)).mean()
        metrics = {"prediction_loss": of_observation, "reward_prediction_loss": errors[-1]}
        return Loss(self.weight * (of_observation + errors[-1]), metrics)

    def _other_errors(self, windows: SequenceSamples, features: Tensor) -> list[Tensor]:
        if not self.predictor.other_keys:
            return []
        frames = windows.trained_frames(ahead=1)
        mask: Tensor | None = windows.mask.flatten()
        if self.predictor.image_keys:
            rows = rows_to_decode(windows.mask)
            frames, features, mask = map_parts(lambda part: part[rows], frames), features[rows], None
        targets = parts(self.preprocessor(frames))
        return [
            reconstruction_error(value, targets[key], mask, True) for key, value in self.predictor.decode(features).items()
        ]
