"""``predict`` for policies whose state starts with the running option, which a caller can force."""

from typing import Any

import numpy as np

from sb3_options.common.policy import State, StatefulPolicy, TensorState
from sb3_options.networks.option_heads import NO_OPTION
from sb3_options.support import checks
from sb3_options.support.spaces import TensorObservation, parts


class PolicyWithOptions(StatefulPolicy):
    """Its ``step`` takes ``options``."""

    #: The number of options.
    n_choices: int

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
        if state is not None and len(state) > 0:
            self._check_options("state[0]", state[0], NO_OPTION)
        return self._predict_with(observation, state, episode_start, deterministic, action_masks, options=options)

    def follow(self, observation: TensorObservation, state: TensorState) -> TensorState:
        """It holds the option that the policy would have run."""
        return self.step(observation, state, False)[1]

    def _check_options(self, name: str, value: Any, lowest: int) -> np.ndarray:
        options = np.asarray(value)
        if options.dtype.kind not in "iu" or np.any((options < lowest) | (options >= self.n_choices)):
            raise checks.refuse(name, value, f"made of integers from {lowest} to {self.n_choices - 1}")
        return options.astype(np.int64)
