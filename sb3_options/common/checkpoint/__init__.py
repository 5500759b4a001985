"""Checkpoints that a run resumes from by itself."""

from sb3_options.common.checkpoint.callback import ResumableCheckpoint

__all__ = ["ResumableCheckpoint"]
