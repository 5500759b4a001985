"""What a new algorithm or loss is built from. docs/extending.md shows how."""

from sb3_options.common import settings
from sb3_options.learner.objective import Loss, Objective, Transitions
from sb3_options.networks.layers import perceptron
from sb3_options.support.averages import masked_mean
from sb3_options.svqn.recurrent import RecurrentAlgorithm
from sb3_options.svqn.recurrent_policy import RecurrentPolicy

__all__ = [
    "Loss",
    "Objective",
    "RecurrentAlgorithm",
    "RecurrentPolicy",
    "Transitions",
    "masked_mean",
    "perceptron",
    "settings",
]
