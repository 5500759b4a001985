"""The systems that the two papers compare with, made of our parts so that a comparison changes one thing."""

from sb3_options.baselines.algorithms import ADRQN, DRQN, DSQN, RecurrentSAC
from sb3_options.baselines.dvrl.algorithm import DVRL
from sb3_options.baselines.options.ahp import AHP
from sb3_options.baselines.options.dac import DAC
from sb3_options.baselines.options.iopg import IOPG
from sb3_options.baselines.options.mopg import MOPG
from sb3_options.baselines.options.oc import OC
from sb3_options.baselines.options.ppoc import PPOC

__all__ = ["ADRQN", "AHP", "DAC", "DRQN", "DSQN", "DVRL", "IOPG", "MOPG", "OC", "PPOC", "RecurrentSAC"]
