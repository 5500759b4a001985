"""VMOC's replay buffers. Saved files name its module."""

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.replay import samplers
from sb3_options.replay.carried import WithOptions
from sb3_options.replay.transfer import send
from sb3_options.replay.views import OptionSamples, read_steps
from sb3_options.svqn.buffer import SequenceReplayBuffer


class OptionReplayBuffer(WithOptions, samplers.FavoursNew):
    """Hands out single steps with their options. Transitions added without a state count as option 0."""

    def sample_with_recent(self, batch_size: int, env: VecNormalize | None = None) -> OptionSamples:
        """As ``sample``, but the last quarter shows where the agent goes now. A subclass's own ``sample`` is used as it is."""
        if type(self).sample is not WithOptions.sample or self.size() == 0 or batch_size < 4:
            return self.sample(batch_size, env)
        return self._get_samples(samplers.rows_ending_in_recent(self, batch_size), env)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> OptionSamples:  # type: ignore[override]
        return send(read_steps(self, batch_inds, samplers.random_envs(self, batch_inds), env), self.device)


class OptionSequenceBuffer(SequenceReplayBuffer, OptionReplayBuffer):  # type: ignore[misc]
    """For options with memory: hands out windows, with each step's options. ``batch_size`` counts windows."""
