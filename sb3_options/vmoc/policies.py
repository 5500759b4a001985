"""VMOC's policies: an encoder and an option controller."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from sb3_options.common.policy import State, StatefulPolicy
from sb3_options.networks.option_controller import CategoricalOptionController, OptionController
from sb3_options.networks.option_heads import NO_OPTION
from sb3_options.support import checks
from sb3_options.support.spaces import parts

_DEFAULT_ARCHITECTURE = {"pi": [256, 256], "qf": [256, 256], "option_pi": [64, 64], "option_qf": [128, 128]}
_CATEGORICAL_ARCHITECTURE = {"pi": [128, 128], "qf": [128, 128, 128]}


def _choose_critic(critic_type: str, action_space: spaces.Space, layer_norm: Any) -> str:
    possible = isinstance(action_space, spaces.Box) and bool(layer_norm)
    if checks.choice("auto", "categorical", "scalar")("critic_type", critic_type) == "auto":
        return "categorical" if possible else "scalar"
    if critic_type == "categorical" and not possible:
        raise ValueError("critic_type='categorical' needs Box actions and layer_norm=True. Leave it out.")
    return critic_type


class MlpOptionPolicy(StatefulPolicy):
    """VMOC's policy for vector observations. Its state is ``(running option,)``, -1 before the first step.

    :param net_arch: A list of widths for the action policy and the action critic, or a dict with some of the keys
        ``pi``, ``qf``, ``option_pi`` and ``option_qf``.
    :param embedding_dim: The size of an option's embedding.
    :param share_features_extractor: Use one features extractor, trained by the critics, for the policies too.
    :param critic_type: ``"categorical"`` predicts a distribution over returns, with normalised layers in the action critic
        and the action policy. ``"scalar"`` predicts their mean. ``"auto"`` is the first for ``Box`` actions,
        unless ``layer_norm`` is off.
    :param kwargs: See :class:`~sb3_options.common.policy.StatefulPolicy`. VMOC passes the remaining arguments itself.
    """

    controller: OptionController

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
        critic_type: str = "auto",
        **kwargs: Any,
    ) -> None:
        self.critic_type = _choose_critic(critic_type, action_space, kwargs.get("layer_norm", True))
        sizes = _CATEGORICAL_ARCHITECTURE if self.critic_type == "categorical" else {}
        self.net_arch = checks.architecture(net_arch, _DEFAULT_ARCHITECTURE | sizes)
        self.embedding_dim = checks.width("embedding_dim", embedding_dim)
        self.share_features_extractor = checks.flag("share_features_extractor", share_features_extractor)
        self.n_options = n_options
        self.ent_coef, self.option_ent_coef, self.mi_coef, self.switch_cost = ent_coef, option_ent_coef, mi_coef, switch_cost
        #: The parameters that :meth:`freeze_options` has stopped, as opposed to those that were frozen before.
        self._frozen: list[Tensor] = []
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _build_parts(self) -> None:
        self.encoder.add_critic_extractor(self.share_features_extractor)
        coefficients = {name: getattr(self, name) for name in ("ent_coef", "option_ent_coef", "mi_coef", "switch_cost")}
        sizes = (self._layers(), self.n_options, self.embedding_dim)
        controller_class = CategoricalOptionController if self.critic_type == "categorical" else OptionController
        self.controller = controller_class(self.encoder.size, self.head, *sizes, **coefficients)

    def _option_state(self) -> dict[str, Tensor]:
        """The parameters and statistics that decide what each option does."""
        owners = ("embeddings", "actor", "features_extractor", "preprocessor", "temperature")
        state = self.state_dict(keep_vars=True)
        return {name: value for name, value in state.items() if name.partition(".")[2].partition(".")[0] in owners}

    def freeze_options(self, frozen: bool = True) -> None:
        """Stop everything that decides what an option does from learning, or let it learn again."""
        for parameter in self._frozen:
            parameter.requires_grad_(True)
        self._frozen = [value for value in self._option_state().values() if frozen and value.requires_grad]
        for parameter in self._frozen:
            parameter.requires_grad_(False)
        self.upkeep.frozen = set(self.encoder.features_extractor.modules()) if frozen else set()

    def copy_options(self, donor: "MlpOptionPolicy") -> None:
        """Take over ``donor``'s options."""
        ours, theirs = ({name: value.shape for name, value in policy._option_state().items()} for policy in (self, donor))
        if ours != theirs or self.activation_fn is not donor.activation_fn:
            raise ValueError(
                f"The options have net_arch['pi']={donor.net_arch['pi']}, embedding_dim={donor.embedding_dim}, "
                f"critic_type={donor.critic_type!r}, {donor.activation_fn.__name__}, "
                f"normalize_observations={donor.normalize_observations} and a "
                f"{donor.features_extractor_class.__name__}. Build this model with the same policy_kwargs."
            )
        self.load_state_dict(donor._option_state(), strict=False)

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
        options = None
        if option is not None:
            options = self.to_tensor(self._check_options("option", option, 0).ravel())
            n_envs = len(next(iter(parts(self.obs_to_tensor(observation)[0]).values())))
            if len(options) not in (1, n_envs):
                raise ValueError(f"option has {len(options)} entries. Give one, or one per env: {n_envs}.")
        if state is not None and len(state) == 1:
            self._check_options("state[0]", state[0], NO_OPTION)
        return self._predict_with(observation, state, episode_start, deterministic, action_masks, options=options)

    def _check_options(self, name: str, value: Any, lowest: int) -> np.ndarray:
        options = np.asarray(value)
        if options.dtype.kind not in "iu" or np.any((options < lowest) | (options >= self.n_options)):
            raise checks.refuse(name, value, f"made of integers from {lowest} to {self.n_options - 1}")
        return options.astype(np.int64)

    @th.no_grad()
    def option_values(self, observation: Any) -> np.ndarray:
        """Each option's soft value, in units of return: (options,), or (envs, options) for a batch."""
        tensors, _, vectorized = self._inputs(observation, None, None)
        features = self.encoder.critic_extractor(self.encoder.preprocessor(tensors))
        values = self.controller.soft_option_values(features, self.encoder(tensors)) * self.controller.value_unit()
        return (values if vectorized else values[0]).cpu().numpy()


class CnnOptionPolicy(MlpOptionPolicy):
    """VMOC's policy for images, with the Nature CNN."""

    default_extractor = NatureCNN


class MultiInputOptionPolicy(MlpOptionPolicy):
    """VMOC's policy for ``Dict`` observations, or any others: images go through a CNN, and the rest is flattened."""

    default_extractor = None
