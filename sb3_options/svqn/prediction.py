"""Training a belief to predict."""

from dataclasses import dataclass

import torch as th
from torch import Tensor

from sb3_options.learner.objective import Loss, Objective, Transitions
from sb3_options.losses.values import reconstruction_error
from sb3_options.networks.beliefs import Belief
from sb3_options.networks.patches import coarsen
from sb3_options.support.averages import masked_mean
from sb3_options.support.spaces import parts
from sb3_options.svqn.predictor import Predictor


@dataclass
class Prediction(Objective):
    """The share of the next observation's variance that is left unexplained, plus that of the reward's."""

    predictor: Predictor
    belief: Belief
    weight: float

    def __call__(self, batch: Transitions) -> Loss:
        batch = batch.padded or batch
        [(of_observation, of_reward)] = self.errors(batch, [self.predictor.expected_features(self.hidden(batch))])
        metrics = {"prediction_loss": of_observation, "reward_prediction_loss": of_reward}
        return Loss(self.weight * (of_observation + of_reward), metrics)

    def hidden(self, batch: Transitions) -> Tensor:
        return self.predictor(batch.features[:, : self.belief.size], self.belief.head.encode(batch.actions))

    def errors(self, batch: Transitions, guesses: list[Tensor], relative: bool = True) -> list[tuple[Tensor, Tensor]]:
        """For each guess at the decoder's features, the errors in the next observation and in the reward."""
        assert batch.windows is not None and batch.inputs is not None
        predictor, windows = self.predictor, batch.windows
        rewards = batch.rewards if windows.step_rewards is None else windows.step_rewards.flatten()
        frames, next_frames = parts(windows.trained_frames()), parts(windows.trained_frames(ahead=1))
        last_changes = self.belief.last_changes(batch.features[:, : self.belief.size])
        numbers = predictor.scale(predictor.outcomes(frames, next_frames, rewards, last_changes))
        others = {key: parts(batch.inputs)[key][windows.mask.shape[1] :][: len(rewards)] for key in predictor.other_keys}
        others |= {key: coarsen(others[key]) for key in predictor.image_keys}
        masks = dict.fromkeys(others, windows.mask.flatten())
        # Whether a frame will be missing cannot be foreseen, and says nothing of the scene.
        masks |= {key: masks[key] * (others[key].flatten(1).abs().amax(1) > 0) for key in predictor.image_keys}
        errors = []
        for features in guesses:
            of_numbers = masked_mean((predictor.numbers(features) - numbers).square(), batch.mask, per_feature=True)
            of_parts = [of_numbers[:-1].mean()] if predictor.n_changes else []
            for key, decoded in predictor.decode(features).items():
                of_parts.append(reconstruction_error(decoded, others[key], masks[key], relative))
            errors.append((th.stack(of_parts).mean(), of_numbers[-1]))
        return errors
