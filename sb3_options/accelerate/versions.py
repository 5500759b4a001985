"""Whether this torch may have its private API used on a CPU. If not, training there is slower."""

import functools
import warnings

import torch as th
from torch import Tensor, nn

from sb3_options.networks.gru import unroll_gru

_TESTED = {"2.13"}


def _compare_with_plain_gradients() -> None:
    """Raise unless a recording gives what the plain function does, on a small network with an update's kinds of kernel."""
    from sb3_options.accelerate.recording import Replayer

    core, head = nn.GRU(3, 8), nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.ReLU(inplace=True), nn.Linear(8, 4))
    network = nn.ModuleList([core, head])

    def gradients(inputs: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        outputs = head(unroll_gru(core, inputs, inputs.new_zeros(2, 8)))
        log_probs = th.addcmul(outputs, outputs.exp(), th.randn_like(outputs)).log_softmax(-1).gather(-1, actions)
        return th.autograd.grad(log_probs.clamp(min=-5).square().mean(), list(network.parameters()))

    replayer = Replayer(network)
    for seed in range(20):
        arguments = th.randn(2, 2, 3), th.randint(4, (2, 2, 1))
        th.default_generator.manual_seed(seed)
        expected = gradients(*arguments)
        th.default_generator.manual_seed(seed)
        th.testing.assert_close(replayer(gradients, arguments), expected, rtol=1e-3, atol=1e-5)
    if not replayer.is_replaying:
        raise RuntimeError("nothing was recorded")


@functools.cache
def recording_works() -> bool:
    """It does on a tested torch, and on any other that passes a check. If not, this warns once."""
    if ".".join(th.__version__.split(".")[:2]) in _TESTED:
        return True
    try:
        with th.random.fork_rng(devices=[]), th.enable_grad():
            _compare_with_plain_gradients()
    except Exception as error:
        # Private parts of torch can change in any way.
        warnings.warn(
            f"Updates cannot be recorded with torch {th.__version__} ({type(error).__name__}: {error}), so training on a CPU "
            f"is slower. Install torch {max(_TESTED)}, or pass record_update=False to silence this.",
            stacklevel=2,
        )
        return False
    return True
