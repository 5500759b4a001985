"""Sequential Variational Soft Q-Learning Networks."""

from sb3_options.svqn.algorithm import SVQN
from sb3_options.svqn.buffer import SequenceReplayBuffer
from sb3_options.svqn.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["SVQN", "CnnPolicy", "MlpPolicy", "MultiInputPolicy", "SequenceReplayBuffer"]
