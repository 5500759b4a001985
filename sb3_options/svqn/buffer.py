"""The replay buffer of algorithms with memory. Saved files name its module."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.networks.echo import REACH
from sb3_options.replay import samplers
from sb3_options.replay.carried import WithMemory
from sb3_options.replay.transfer import send
from sb3_options.replay.views import SequenceSamples, read_windows


class SequenceReplayBuffer(WithMemory, samplers.TrainingBuffer):
    """Hands out windows of consecutive steps.

    :param sequence_length: The number of steps in a window that get a loss.
    :param burn_in: The number of steps before a window that only warm up the recurrent state.
    :param with_previous_frame: Also read the observation before those.
    :param past_keys: For an echo, the parts of the observation to read from the earlier steps of a window's episode.
    """

    #: Whether a window starts with its episode, or where an episode's last full window ended.
    whole_episodes = False
    past_keys: list[str] | None = None
    #: For how many steps those are read. It doubles when an episode needs more, since each new length is recorded anew.
    _past_length = 1

    def __init__(
        self,
        *args: Any,
        sequence_length: int = 16,
        burn_in: int = 0,
        with_previous_frame: bool = False,
        past_keys: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        self.sequence_length = sequence_length
        self.burn_in = burn_in
        self.with_previous_frame = with_previous_frame
        self.past_keys = past_keys
        super().__init__(*args, **kwargs)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None, best_share: float = 0.0) -> Any:
        starts = samplers.window_starts(self, batch_inds, self.sequence_length, self.whole_episodes)
        return self.windows(*(starts if self.whole_episodes else samplers.with_best(self, *starts, best_share)), env)

    def windows(self, rows: np.ndarray, envs: np.ndarray, env: VecNormalize | None = None) -> SequenceSamples:
        """The windows that start at the given rows of the given envs."""
        past = None
        if self.past_keys:
            self._past_length = max(self._past_length, min(1 << int(self.steps_behind(rows, envs).max()).bit_length(), REACH))
            past = self.past_keys, self._past_length
        windows = read_windows(self, rows, envs, self.sequence_length, self.burn_in, env, self.with_previous_frame, past)
        return send(windows, self.device)
