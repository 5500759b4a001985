"""Which torch may have its private API used on a CPU. On any other, training there is slower."""

import torch as th

_TESTED = {"2.13"}


def torch_is_tested() -> bool:
    return ".".join(th.__version__.split(".")[:2]) in _TESTED
