"""The policies of the on-policy option methods."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from sb3_options.baselines.options.networks import EmbeddedOptions, OptionHeads, TerminatingOptions
from sb3_options.common.forcing import PolicyWithOptions
from sb3_options.common.on_policy import RolloutPolicy
from sb3_options.common.policy import TensorState
from sb3_options.support import checks
from sb3_options.support.spaces import TensorObservation


class OptionPolicy(PolicyWithOptions, RolloutPolicy):
    """Options that terminate, a master policy, and a value for each option. Its state is ``(running option,)``.

    :param net_arch: The widths of every network, or ``dict(pi=..., vf=...)``. ``pi`` covers all but the critic.
    :param kwargs: See :class:`~sb3_options.common.on_policy.RolloutPolicy`. The algorithm passes ``n_options`` itself.
    """

    controller: OptionHeads

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        n_options: int = 4,
        **kwargs: Any,
    ) -> None:
        self.net_arch = checks.architecture(net_arch, {"pi": [64, 64], "vf": [64, 64]})
        self.n_options = self.n_choices = n_options
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _build_parts(self, n_values: int | None = None, epsilon: float | None = None) -> None:
        sizes = (self.n_options, n_values or self.n_options, self.net_arch)
        self.controller = TerminatingOptions(self.encoder.size, self.head, *sizes, self.activation_fn, epsilon)

    def explore(
        self, observation: TensorObservation, state: TensorState, action_masks: Tensor | None
    ) -> tuple[Tensor, Tensor, TensorState, TensorState]:
        features = self.encoder(observation)
        options, stops = self.controller.draw_options(features, state[0])
        samples = self.head.plain_sample(self.controller.outputs_under(features, options), False, action_masks)
        return self.head.clip(samples), samples, (stops,), (options,)


class GreedyOptionPolicy(OptionPolicy):
    """OC's: the option of the highest value is chosen, or with the chance ``option_epsilon`` any."""

    def __init__(self, *args: Any, option_epsilon: float = 0.1, **kwargs: Any) -> None:
        self.option_epsilon = option_epsilon
        super().__init__(*args, **kwargs)

    def _build_parts(self, *_: Any) -> None:
        super()._build_parts(epsilon=self.option_epsilon)


class AugmentedOptionPolicy(OptionPolicy):
    """AHP's: the critic has a value after each previous option, and a last one for an episode's first step."""

    def _build_parts(self, *_: Any) -> None:
        super()._build_parts(self.n_options + 1)


class LatentOptionPolicy(OptionPolicy):
    """IOPG's: the critic has one value, for the state."""

    def _build_parts(self, *_: Any) -> None:
        super()._build_parts(1)


class EmbeddedOptionPolicy(OptionPolicy):
    """MOPG's: options are embeddings, and do not terminate.

    :param embedding_dim: The size of an option's embedding.
    """

    def __init__(self, *args: Any, embedding_dim: int = 40, **kwargs: Any) -> None:
        self.embedding_dim = checks.width("embedding_dim", embedding_dim)
        super().__init__(*args, **kwargs)

    def _build_parts(self, *_: Any) -> None:
        layers = (self.net_arch, self.activation_fn, self.embedding_dim)
        self.controller = EmbeddedOptions(self.encoder.size, self.head, self.n_options, *layers)
