"""The columns for what a policy carries from step to step. A ring may have either kind, or both.

A policy's state starts with its running option, if it has options, and ends with its recurrent state and its previous
action, if it has memory.
"""

from typing import Any

import numpy as np

from sb3_options.networks.heads import make_head
from sb3_options.networks.option_heads import NO_OPTION
from sb3_options.replay.ring import Column, ColumnSpec, EpisodeBuffer

State = tuple[np.ndarray, ...]


class WithOptions(EpisodeBuffer):
    """Stores each step's option and previous option. Transitions added without a state count as option 0."""

    options = Column()
    previous_options = Column()

    def column_specs(self) -> dict[str, ColumnSpec]:
        return super().column_specs() | dict.fromkeys(("options", "previous_options"), ((), np.dtype(np.int64)))

    def state_entries(self, state: State | None, next_state: State | None, continues: np.ndarray) -> dict[str, Any]:
        return super().state_entries(state, next_state, continues) | {
            "previous_options": np.where(continues, self.options[self.pos - 1], NO_OPTION) if state is None else state[0],
            "options": 0 if next_state is None else next_state[0],
        }


class WithMemory(EpisodeBuffer):
    """Stores each step's previous action and recurrent state. Transitions added without a state get zeros for the latter.

    :param state_size: The size of the core's state. What a policy carries after that is in the frames already.
    :param store_states: Keep each step's recurrent state, as float16, to start windows from. Otherwise they start from 0.
    """

    previous_actions = Column()

    def __init__(self, *args: Any, state_size: int = 0, store_states: bool = True, **kwargs: Any) -> None:
        self.state_size = state_size
        self.store_states = store_states and state_size > 0
        super().__init__(*args, **kwargs)

    def column_specs(self) -> dict[str, ColumnSpec]:
        specs = super().column_specs()
        specs["previous_actions"] = specs["actions"]
        if self.store_states:
            specs["states"] = ((self.state_size,), np.dtype(np.float16))
        return specs

    def state_entries(self, state: State | None, next_state: State | None, continues: np.ndarray) -> dict[str, Any]:
        entries = super().state_entries(state, next_state, continues)
        if state is None:
            no_actions = make_head(self.action_space).no_actions(self.n_envs).reshape(self.n_envs, -1)
            state = (np.zeros(self.state_size), np.where(continues[:, None], self.actions[self.pos - 1], no_actions))
        entries["previous_actions"] = state[-1].reshape(*continues.shape, self.action_dim)
        if self.store_states:
            # An LSTM's cell has no bound of its own.
            entries["states"] = state[-2][..., : self.state_size].clip(-6e4, 6e4)
        return entries
