"""Each baseline is a recurrent algorithm with some choices fixed. It takes SVQN's arguments, but for those choices'."""

from typing import Annotated, Any, ClassVar

from gymnasium import spaces

from sb3_options.recurrent.algorithm import RecurrentAlgorithm


def _no_generative_model(name: str, value: Any) -> float:
    if value != 0:
        raise ValueError(f"A baseline is defined by {name}=0, so it cannot take {name}={value!r}. Use SVQN.")
    return 0.0


#: The weight of one of SVQN's terms, which a baseline lacks.
_Absent = Annotated[float, _no_generative_model]


class _Baseline(RecurrentAlgorithm):
    #: The kind of actions that it takes. "Discrete" covers MultiDiscrete and MultiBinary too.
    _actions: ClassVar[str] = "Discrete"
    #: Arguments and ``policy_kwargs`` that make the baseline what it is, and cannot be changed.
    _fixed: ClassVar[dict[str, Any]] = {}
    _fixed_policy_kwargs: ClassVar[dict[str, Any]] = {}
    #: Defaults that differ from SVQN's.
    _defaults: ClassVar[dict[str, Any]] = {}
    _default_policy_kwargs: ClassVar[dict[str, Any]] = {"rnn_type": "lstm"}

    def __init__(self, *args: Any, kl_coef: _Absent = 0.0, reconstruction_coef: _Absent = 0.0, **kwargs: Any) -> None:
        self.kl_coef, self.reconstruction_coef = kl_coef, reconstruction_coef
        super().__init__(*args, **(self._defaults | self._fixed | kwargs))

    def _check_settings(self) -> None:
        name = self.algorithm_name
        if isinstance(self.action_space, spaces.Box) != (self._actions == "Box"):
            raise ValueError(f"{name} needs {self._actions} actions, not {self.action_space}. Use SVQN.")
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

    _fixed: ClassVar[dict[str, Any]] = {"ent_coef": 0.0}
    _fixed_policy_kwargs: ClassVar[dict[str, Any]] = {"use_previous_action": False}
    _defaults: ClassVar[dict[str, Any]] = {"exploration_initial_eps": 1.0, "exploration_final_eps": 0.05}


class ADRQN(DRQN):
    """Action-specific DRQN, whose LSTM also gets the previous action."""

    _fixed_policy_kwargs: ClassVar[dict[str, Any]] = {"use_previous_action": True}


class RecurrentSAC(_Baseline):
    """SAC with an LSTM."""

    _actions = "Box"
