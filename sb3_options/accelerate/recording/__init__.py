"""Running a function of tensors again without Python, autograd or allocation: on a CPU, what a CUDA graph is on a GPU."""

from sb3_options.accelerate.recording.replayer import Replayer

__all__ = ["Replayer"]
