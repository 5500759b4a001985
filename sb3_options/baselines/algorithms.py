"""Each baseline is a recurrent algorithm with some choices fixed. It takes SVQN's arguments, but for its model's."""

from sb3_options.svqn.definition import Definition
from sb3_options.svqn.recurrent import RecurrentAlgorithm

_EPSILON_GREEDY = {"exploration_initial_eps": 1.0, "exploration_final_eps": 0.05}


class DSQN(RecurrentAlgorithm):
    """Deep Soft Q-Network: soft Q-learning on the current observation alone. A plain layer replaces the memory."""

    definition = Definition("Discrete", fixed_policy_kwargs={"rnn_type": None, "use_previous_action": False})


class DRQN(RecurrentAlgorithm):
    """Deep Recurrent Q-Network: an LSTM over observations, with a hard maximum and epsilon-greedy exploration."""

    definition = Definition("Discrete", {"ent_coef": 0.0}, {"use_previous_action": False}, dict(_EPSILON_GREEDY))


class ADRQN(RecurrentAlgorithm):
    """Action-specific DRQN, whose LSTM also gets the previous action."""

    definition = Definition("Discrete", {"ent_coef": 0.0}, {"use_previous_action": True}, dict(_EPSILON_GREEDY))


class RecurrentSAC(RecurrentAlgorithm):
    """SAC with an LSTM."""

    definition = Definition("Box")
