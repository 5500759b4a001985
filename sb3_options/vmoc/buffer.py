"""VMOC's replay buffers. Saved files name its module."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.replay import samplers
from sb3_options.replay.carried import WithOptions
from sb3_options.replay.transfer import send
from sb3_options.replay.views import read_steps
from sb3_options.svqn.buffer import SequenceReplayBuffer


class OptionReplayBuffer(WithOptions, samplers.TrainingBuffer):
    """Hands out single steps with their options. Transitions added without a state count as option 0.

    The task's options come first in the stored numbers, and skill 1 and the later options follow them.
    """

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None, best_share: float = 0.0) -> Any:
        places = samplers.with_best(self, batch_inds, samplers.random_envs(self, batch_inds), best_share)
        return send(read_steps(self, *places, env), self.device)


class OptionSequenceBuffer(SequenceReplayBuffer, OptionReplayBuffer):
    """For options with memory: hands out windows, with each step's options. ``batch_size`` counts windows."""
