"""The baselines' policies: SVQN's without the variational belief state."""

from stable_baselines3.common.torch_layers import NatureCNN

from sb3_options.recurrent.policy import RecurrentPolicy


class CnnPolicy(RecurrentPolicy):
    """The baselines' policy for images, with the Nature CNN."""

    default_extractor = NatureCNN


class MultiInputPolicy(RecurrentPolicy):
    """The baselines' policy for ``Dict`` observations, or any others."""

    default_extractor = None
