"""Off-policy option learning (VMOC) and off-policy learning with memory (SVQN) for Stable-Baselines3."""

from sb3_options import envs
from sb3_options.baselines import ADRQN, AHP, DAC, DRQN, DSQN, DVRL, IOPG, MOPG, OC, PPOC, RecurrentSAC
from sb3_options.checkpoint import ResumableCheckpoint
from sb3_options.common.evaluation import MaskableEvalCallback, evaluate_policy
from sb3_options.svqn import SVQN
from sb3_options.vmoc import VMOC

__version__ = "0.1.0"

__all__ = [
    "ADRQN",
    "AHP",
    "DAC",
    "DRQN",
    "DSQN",
    "DVRL",
    "IOPG",
    "MOPG",
    "OC",
    "PPOC",
    "SVQN",
    "VMOC",
    "MaskableEvalCallback",
    "RecurrentSAC",
    "ResumableCheckpoint",
    "envs",
    "evaluate_policy",
]
