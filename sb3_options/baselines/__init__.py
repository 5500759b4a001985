"""The SVQN paper's baselines, and SAC with memory, made of SVQN's parts so that a comparison changes one thing."""

from sb3_options.baselines.algorithms import ADRQN, DRQN, DSQN, RecurrentSAC

__all__ = ["ADRQN", "DRQN", "DSQN", "RecurrentSAC"]
