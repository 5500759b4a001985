"""Checkpoints that a run resumes from by itself."""

from sb3_options.checkpoint.callback import ResumableCheckpoint

__all__ = ["ResumableCheckpoint"]
