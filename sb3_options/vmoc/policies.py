"""VMOC's policies: option embeddings, an action policy, an option policy and their critics."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from sb3_options.common.policy import State, StatefulPolicy, TensorState
from sb3_options.networks.coefficient import Coefficient, CoefficientVector
from sb3_options.networks.distributions import choose, mask_logits, squashed_action
from sb3_options.support import checks
from sb3_options.support.spaces import TensorObservation
from sb3_options.vmoc.buffer import NO_OPTION
from sb3_options.vmoc.networks import EmbeddingNetwork, OptionActor, OptionCritic

_DEFAULT_ARCHITECTURE = {"pi": [256, 256], "qf": [256, 256], "option_pi": [64, 64], "option_qf": [128, 128]}


def of_option(values: Tensor, options: Tensor) -> Tensor:
    """Each row's entry for its option: (options, size, batch) and (batch,) to (batch, size). -1 takes the last."""
    return values[options, :, th.arange(options.shape[0], device=options.device)]


class MlpOptionPolicy(StatefulPolicy):
    """VMOC's policy for vector observations. Its state is ``(running option,)``, -1 before the first step.

    :param net_arch: A list of widths for the action policy and the action critic, or a dict with some of the keys
        ``pi``, ``qf``, ``option_pi`` and ``option_qf``.
    :param embedding_dim: The size of an option's embedding.
    :param share_features_extractor: Use one features extractor, trained by the critics, for the policies too.
    :param kwargs: See :class:`~sb3_options.common.policy.StatefulPolicy`. VMOC passes the remaining arguments itself.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        embedding_dim: int = 40,
        share_features_extractor: bool = False,
        n_options: int = 4,
        ent_coef: float | str = "auto",
        option_ent_coef: float | str = "auto",
        mi_coef: float | str = "auto",
        switch_cost: float | str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **kwargs)
        self.net_arch = checks.architecture(net_arch, _DEFAULT_ARCHITECTURE)
        self.embedding_dim = checks.whole(1)("embedding_dim", embedding_dim)
        self.share_features_extractor = checks.flag("share_features_extractor", share_features_extractor)
        self.n_options = n_options
        self.ent_coef, self.option_ent_coef, self.mi_coef, self.switch_cost = ent_coef, option_ent_coef, mi_coef, switch_cost
        self.temperature = Coefficient(ent_coef, initial=0.1)
        self.option_temperature = Coefficient(option_ent_coef, initial=0.03, bounds=(1e-4, 3.0))
        self.information_weight = Coefficient(mi_coef, initial=0.7, bounds=(0.7, 10.0))
        self.switch_weight = Coefficient(switch_cost, initial=0.1, bounds=(0.003, 10.0))
        self.coefficients = CoefficientVector(
            self.temperature, self.option_temperature, self.information_weight, self.switch_weight
        )
        self._build_networks()
        self._finish(lr_schedule)

    def _build_networks(self) -> None:
        self.features_extractor = self.make_features_extractor()
        self.critic_extractor = self.features_extractor if self.share_features_extractor else self.make_features_extractor()
        features, arch = self.features_extractor.features_dim, self.net_arch
        # The last row stands for "no option yet".
        self.embeddings = nn.Parameter(th.randn(self.n_options + 1, self.embedding_dim) / self.embedding_dim**0.5)
        outputs = self.action_size if self.discrete else 2 * self.action_size
        self.actor = EmbeddingNetwork(features, outputs, self.embedding_dim, arch["pi"], self.activation_fn)
        self.option_actor = OptionActor(features, self.n_options, self.embedding_dim, arch["option_pi"], self.activation_fn)

        def critic(inputs: int, n_actions: int | None, widths: list[int]) -> OptionCritic:
            return OptionCritic(self.n_critics, inputs, self.n_options, n_actions, widths, self.activation_fn, self.layer_norm)

        inputs, n_actions = (features, self.action_size) if self.discrete else (features + self.action_size, None)
        self.action_critic = critic(inputs, n_actions, arch["qf"])
        self.option_critic = critic(features, None, arch["option_qf"])
        self.critic_extractor_target = self._make_target(self.critic_extractor)
        self.action_critic_target = self._make_target(self.action_critic)
        self.option_critic_target = self._make_target(self.option_critic)

    def _option_state(self) -> dict[str, Tensor]:
        """The parameters and statistics that decide what each option does."""
        owners = ("embeddings", "actor", "features_extractor", "preprocessor", "temperature")
        return {name: value for name, value in self.state_dict(keep_vars=True).items() if name.partition(".")[0] in owners}

    def freeze_options(self) -> None:
        """Stop everything that decides what an option does from learning."""
        for value in self._option_state().values():
            value.requires_grad_(False)
        # In training mode, layers such as BatchNorm would go on changing.
        self.features_extractor.eval()
        self._mode_dependent[:] = [module for module in self._mode_dependent if module is not self.features_extractor]

    def copy_options(self, donor: "MlpOptionPolicy") -> None:
        """Take over ``donor``'s options."""
        ours, theirs = ({name: value.shape for name, value in policy._option_state().items()} for policy in (self, donor))
        if ours != theirs or self.activation_fn is not donor.activation_fn:
            raise ValueError(
                f"The options have net_arch['pi']={donor.net_arch['pi']}, embedding_dim={donor.embedding_dim}, "
                f"{donor.activation_fn.__name__}, normalize_observations={donor.normalize_observations} and a "
                f"{donor.features_extractor_class.__name__}. Build this model with the same policy_kwargs."
            )
        self.load_state_dict(donor._option_state(), strict=False)

    def initial_state(self, n_envs: int) -> State:
        return (np.full(n_envs, NO_OPTION, dtype=np.int64),)

    def action_outputs(self, features: Tensor) -> Tensor:
        """Each option's action logits, or Gaussian parameters: (options, outputs, batch)."""
        return self.actor(features, self.embeddings[:-1])

    def option_logits(self, features: Tensor) -> Tensor:
        """The option policy after each previous option: (options + 1, options, batch)."""
        return self.option_actor(features, self.embeddings)

    def step(
        self,
        observation: TensorObservation,
        state: TensorState,
        deterministic: bool,
        action_masks: Tensor | None = None,
        option: np.ndarray | None = None,
    ) -> tuple[Tensor, TensorState]:
        features = self.features_extractor(self.preprocessor(observation))
        if option is None:
            options = choose(of_option(self.option_logits(features), state[0]), deterministic)
        else:
            if option.size not in (1, len(features)):
                raise ValueError(f"option has {option.size} entries. Give one, or one per env: {len(features)}.")
            options = self.to_tensor(np.broadcast_to(option.ravel(), len(features)))
        outputs = of_option(self.action_outputs(features), options)
        if self.discrete:
            return choose(mask_logits(outputs, action_masks), deterministic), (options,)
        return squashed_action(outputs, deterministic), (options,)

    def predict(  # type: ignore[override]
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
        option: int | np.ndarray | None = None,
    ) -> tuple[np.ndarray, State]:
        """As ``StatefulPolicy.predict``. ``option`` forces an option: one for all envs, or one for each."""
        if option is not None:
            option = self._check_options("option", option, 0)
        if state is not None and len(state) == 1:
            self._check_options("state[0]", state[0], NO_OPTION)
        return self._predict_with(observation, state, episode_start, deterministic, action_masks, option=option)

    def _check_options(self, name: str, value: Any, lowest: int) -> np.ndarray:
        options = np.asarray(value)
        if options.dtype.kind not in "iu" or np.any((options < lowest) | (options >= self.n_options)):
            raise checks.refuse(name, value, f"made of integers from {lowest} to {self.n_options - 1}")
        return options.astype(np.int64)

    @th.no_grad()
    def option_values(self, observation: Any) -> np.ndarray:
        """Each option's soft value, in units of return: (options,), or (envs, options) for a batch."""
        tensors, _, vectorized = self._inputs(observation, None, None)
        values = self.option_critic(self.critic_extractor(self.preprocessor(tensors))).amin(0).T * self.value_unit()
        return (values if vectorized else values[0]).cpu().numpy()


class CnnOptionPolicy(MlpOptionPolicy):
    """VMOC's policy for images, with the Nature CNN."""

    default_extractor = NatureCNN


class MultiInputOptionPolicy(MlpOptionPolicy):
    """VMOC's policy for ``Dict`` observations, or any others: images go through a CNN, and the rest is flattened."""

    default_extractor = None
