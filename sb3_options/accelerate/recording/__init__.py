"""Running a function of tensors again without Python, autograd or allocation: on a CPU, what a CUDA graph is on a GPU.

It notes the kernels of one call of ``policy.step``, or of one loss with its backward pass, and from then on runs just those.
Views vanish, intermediate tensors share one block of memory, and small ones go through NumPy. If a tensor's value decides
what runs, it gives up with a warning.

A recording is dropped when a shape, a setting, a module's parts or mode, or a weight's memory changes. At growing intervals
it is compared with the plain function, which finds any other Python value that has changed. A CUDA graph is dropped for the
same reasons, and is captured anew after 2,048 replays in the place of the comparison.
"""

from sb3_options.accelerate.recording.replayer import Replayer

__all__ = ["Replayer"]
