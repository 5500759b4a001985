"""Saved baselines of format 1 name their policies by this module."""

from sb3_options.recurrent.policy import CnnPolicy, MultiInputPolicy

__all__ = ["CnnPolicy", "MultiInputPolicy"]
