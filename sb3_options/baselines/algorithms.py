"""Each baseline is SVQN with some parts taken out. It takes SVQN's arguments, but for those parts'."""

from typing import Any, ClassVar

from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_options.baselines.policies import CnnPolicy, MultiInputPolicy
from sb3_options.recurrent.policy import RecurrentPolicy
from sb3_options.svqn.algorithm import SVQN

_NO_VAE = {"kl_coef": 0.0, "reconstruction_coef": 0.0}


class _Baseline(SVQN):
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": RecurrentPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    _action_space_type: ClassVar[type[spaces.Space]] = spaces.Discrete
    #: Arguments and ``policy_kwargs`` that make the baseline what it is, and cannot be changed.
    _fixed: ClassVar[dict[str, Any]] = _NO_VAE
    _fixed_policy_kwargs: ClassVar[dict[str, Any]] = {}
    #: Defaults that differ from SVQN's.
    _defaults: ClassVar[dict[str, Any]] = {}
    _default_policy_kwargs: ClassVar[dict[str, Any]] = {"rnn_type": "lstm"}

    def __init__(self, policy: str | type[RecurrentPolicy], env: GymEnv | str, *args: Any, **kwargs: Any) -> None:
        super().__init__(policy, env, *args, **(self._defaults | self._fixed | kwargs))

    def _check_settings(self) -> None:
        name = self.algorithm_name
        if not isinstance(self.action_space, self._action_space_type):
            raise ValueError(f"{name} needs {self._action_space_type.__name__} actions, not {self.action_space}. Use SVQN.")
        super()._check_settings()
        given = vars(self) | self._policy_arguments()
        for key, value in (self._fixed | self._fixed_policy_kwargs).items():
            if given[key] != value:
                raise ValueError(f"{name} is defined by {key}={value!r}, so it cannot take {key}={given[key]!r}. Use SVQN.")

    def _policy_arguments(self) -> dict[str, Any]:
        return self._default_policy_kwargs | self._fixed_policy_kwargs | super()._policy_arguments()


class DSQN(_Baseline):
    """Deep Soft Q-Network: soft Q-learning on the current observation alone. A plain layer replaces the memory."""

    _fixed_policy_kwargs: ClassVar[dict[str, Any]] = {"rnn_type": None, "use_previous_action": False}


class DRQN(_Baseline):
    """Deep Recurrent Q-Network: an LSTM over observations, with a hard maximum and epsilon-greedy exploration."""

    _fixed: ClassVar[dict[str, Any]] = _NO_VAE | {"ent_coef": 0.0}
    _fixed_policy_kwargs: ClassVar[dict[str, Any]] = {"use_previous_action": False}
    _defaults: ClassVar[dict[str, Any]] = {"exploration_initial_eps": 1.0, "exploration_final_eps": 0.05}


class ADRQN(DRQN):
    """Action-specific DRQN, whose LSTM also gets the previous action."""

    _fixed_policy_kwargs: ClassVar[dict[str, Any]] = {"use_previous_action": True}


class RecurrentSAC(_Baseline):
    """SAC with an LSTM: SVQN on ``Box`` actions, without the variational terms."""

    _action_space_type = spaces.Box
