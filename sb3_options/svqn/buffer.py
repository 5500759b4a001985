"""The replay buffer of algorithms with memory. Saved files name its module."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.replay import samplers
from sb3_options.replay.carried import WithMemory
from sb3_options.replay.transfer import send
from sb3_options.replay.views import SequenceSamples, read_windows


class SequenceReplayBuffer(WithMemory, samplers.FavoursNew):
    """Hands out windows of consecutive steps.

    :param sequence_length: The number of steps in a window that get a loss.
    :param burn_in: The number of steps before a window that only warm up the recurrent state.
    :param with_previous_frame: Also read the observation before those.
    """

    #: Whether a window starts with its episode, or where an episode's last full window ended.
    whole_episodes = False

    def __init__(
        self, *args: Any, sequence_length: int = 16, burn_in: int = 0, with_previous_frame: bool = False, **kwargs: Any
    ) -> None:
        self.sequence_length = sequence_length
        self.burn_in = burn_in
        self.with_previous_frame = with_previous_frame
        super().__init__(*args, **kwargs)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> SequenceSamples:  # type: ignore[override]
        return self.windows(*samplers.window_starts(self, batch_inds, self.sequence_length, self.whole_episodes), env)

    def windows(self, rows: np.ndarray, envs: np.ndarray, env: VecNormalize | None = None) -> SequenceSamples:
        """The windows that start at the given rows of the given envs."""
        windows = read_windows(self, rows, envs, self.sequence_length, self.burn_in, env, self.with_previous_frame)
        return send(windows, self.device)
