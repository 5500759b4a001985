"""Running an algorithm's acting and updates quickly. Algorithms know only :func:`accelerate`."""

from sb3_options.accelerate.runner import Runner, accelerate

__all__ = ["Runner", "accelerate"]
