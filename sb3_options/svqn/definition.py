"""What makes a recurrent algorithm one of the baselines."""

import functools
from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces


@dataclass(frozen=True)
class Definition:
    """As a class's attribute, it gives the class a constructor with these defaults."""

    #: The kind of actions that it takes. "Discrete" covers MultiDiscrete and MultiBinary too.
    actions: str
    #: Arguments and ``policy_kwargs`` that cannot be changed.
    fixed: dict[str, Any] = field(default_factory=dict)
    fixed_policy_kwargs: dict[str, Any] = field(default_factory=dict)
    #: Defaults that differ from SVQN's.
    defaults: dict[str, Any] = field(default_factory=dict)

    def __set_name__(self, owner: Any, _: str) -> None:
        inherited = owner.__init__

        @functools.wraps(inherited)
        def construct(model: Any, *args: Any, **kwargs: Any) -> None:
            inherited(model, *args, **(self.defaults | self.fixed | kwargs))

        owner.__init__ = construct

    def policy_arguments(self) -> dict[str, Any]:
        return {"rnn_type": "lstm"} | self.fixed_policy_kwargs

    def check(self, name: str, action_space: spaces.Space, given: dict[str, Any]) -> None:
        """Refuse settings and policy arguments that would undo the definition."""
        if isinstance(action_space, spaces.Box) != (self.actions == "Box"):
            raise ValueError(f"{name} needs {self.actions} actions, not {action_space}. Use SVQN.")
        for key, value in (self.fixed | self.fixed_policy_kwargs).items():
            if given[key] != value:
                raise ValueError(f"{name} is defined by {key}={value!r}, so it cannot take {key}={given[key]!r}. Use SVQN.")
