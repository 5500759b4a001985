"""SVQN's policies: a recurrent policy with a variational belief state."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule

from sb3_options.networks.beliefs import Belief
from sb3_options.replay.views import DistinctSteps
from sb3_options.support import checks
from sb3_options.svqn.generative import GenerativeModel, VariationalBelief
from sb3_options.svqn.predictor import WIDTH
from sb3_options.svqn.recurrent_policy import RecurrentPolicy


class MlpPolicy(RecurrentPolicy):
    """SVQN's policy for vector observations. It acts on the posterior's mean.

    :param latent_dim: The size of the latent state.
    :param q_input: What values and actions are computed from: the ``"latent"`` state alone, as in the paper,
        or ``"both"`` that and the recurrent core's output.
    :param predictor_size: The width of the prior's hidden layer, and of the decoder's.
    :param kwargs: See :class:`~sb3_options.svqn.recurrent_policy.RecurrentPolicy`.
    """

    belief: VariationalBelief
    predictor: GenerativeModel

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
        self.predictor_size = checks.width("predictor_size", predictor_size)
        for name in ("use_changes", "echo", "center_grids") if self.q_input == "latent" else ():
            if kwargs.get(name) is True:
                raise ValueError(f"{name}=True shows the critics more than q_input='latent' allows. Change one of them.")
            kwargs[name] = False if kwargs.get(name, "auto") == "auto" else kwargs[name]
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _build_parts(self) -> None:
        super()._build_parts()
        sizes = (self.belief.size, self.head.size, self.predictor_size, self.activation_fn, self.latent_dim)
        self.predictor = GenerativeModel(self.acting_layout, *sizes, conditioned=self.q_input == "both")

    def update_statistics(self, steps: DistinctSteps, weight: int, of_observations: bool) -> None:
        super().update_statistics(steps, weight, of_observations)
        self.predictor.update_statistics(steps, self.belief.changes, weight)

    def _shows_features(self) -> bool:
        return super()._shows_features() and self.q_input == "both"

    def _make_belief(self, belief_class: type[Belief] = VariationalBelief) -> Any:
        belief = super()._make_belief(belief_class)
        belief.add_posterior(self.latent_dim, self.q_input == "both")
        return belief


class CnnPolicy(MlpPolicy):
    """SVQN's policy for images."""

    expects_images = True


class MultiInputPolicy(MlpPolicy):
    """SVQN's policy for ``Dict`` observations, or any others: images are encoded, and the rest is flattened."""

    expects_images = None
