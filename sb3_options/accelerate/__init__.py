"""Running an algorithm's acting and updates quickly."""

from sb3_options.accelerate.runner import Runner, accelerate
from sb3_options.accelerate.threads import threads_for

__all__ = ["Runner", "accelerate", "threads_for"]
