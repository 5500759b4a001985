"""The Variational Markovian Option Critic."""

from sb3_options.vmoc.algorithm import VMOC
from sb3_options.vmoc.buffer import OptionReplayBuffer
from sb3_options.vmoc.policies import CnnOptionPolicy, MlpOptionPolicy, MultiInputOptionPolicy
from sb3_options.vmoc.tabular import TabularSolution, soft_option_policy_iteration

__all__ = [
    "VMOC",
    "CnnOptionPolicy",
    "MlpOptionPolicy",
    "MultiInputOptionPolicy",
    "OptionReplayBuffer",
    "TabularSolution",
    "soft_option_policy_iteration",
]
