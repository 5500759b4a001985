"""Format 1 models that were saved with ``include=["replay_buffer"]`` name this module."""

from sb3_options.support.spaces import ObservationLayout

__all__ = ["ObservationLayout"]
