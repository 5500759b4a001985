"""SVQN's policies: a recurrent policy with a variational belief state."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import Schedule

from sb3_options.networks.beliefs import Belief
from sb3_options.replay.views import DistinctSteps
from sb3_options.support import checks
from sb3_options.svqn.generative import VariationalBelief
from sb3_options.svqn.predictor import WIDTH, Predictor
from sb3_options.svqn.recurrent_policy import RecurrentPolicy


class MlpPolicy(RecurrentPolicy):
    """SVQN's policy for vector observations. It acts on the posterior's mean, and trains on samples from it.

    :param latent_dim: The size of the latent state.
    :param q_input: What values and actions are computed from: the ``"latent"`` state alone, as in the paper,
        or ``"both"`` that and the recurrent core's output.
    :param predictor_size: The width of the layer that predicts the next observation and the reward, or 0 for none.
    :param kwargs: See :class:`~sb3_options.svqn.recurrent_policy.RecurrentPolicy`.
    """

    belief: VariationalBelief

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        *,
        latent_dim: int = 32,
        q_input: str = "both",
        predictor_size: int = WIDTH,
        **kwargs: Any,
    ) -> None:
        self.latent_dim = checks.width("latent_dim", latent_dim)
        self.q_input = checks.choice("both", "latent")("q_input", q_input)
        self.predictor_size = checks.whole(0, 16_384)("predictor_size", predictor_size)
        if self.q_input == "latent" and kwargs.get("use_changes", "auto") == "auto":
            kwargs["use_changes"] = False
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)
        if self.use_changes and q_input == "latent":
            raise ValueError("use_changes=True shows the critics more than q_input='latent' allows. Change one of them.")

    def _build_parts(self) -> None:
        super()._build_parts()
        sizes = (self.belief.size + self.head.size, self.predictor_size)
        self.predictor = Predictor(self.acting_layout, *sizes, self.activation_fn) if self.predictor_size else None

    def update_statistics(self, steps: DistinctSteps, weight: int, of_observations: bool) -> None:
        super().update_statistics(steps, weight, of_observations)
        if self.predictor is not None:
            self.predictor.update_statistics(steps, self.belief.changes, weight)

    def _make_belief(self, belief_class: type[Belief] = VariationalBelief) -> Any:
        belief = super()._make_belief(belief_class)
        belief.add_model(self.encoder.space, self.latent_dim, self.q_input == "both", self.activation_fn)
        return belief


class CnnPolicy(MlpPolicy):
    """SVQN's policy for images, with the Nature CNN."""

    default_extractor = NatureCNN


class MultiInputPolicy(MlpPolicy):
    """SVQN's policy for ``Dict`` observations, or any others: images go through a CNN, and the rest is flattened."""

    default_extractor = None
