"""One optimiser step that never lets a bad number reach the weights."""

import math
from typing import Any

import torch as th

from sb3_options.accelerate.gradients import Gradients, Trainable, optimized_parameters

#: The steps between two calls of :func:`_clear_tiny_moments`. In as many, a momentum of 0.9 leaves about 1/40,000.
_CLEAR_EVERY = 100
_CAPTURED_SETTINGS = ("betas", "eps", "weight_decay", "amsgrad", "maximize")


class GuardedOptimizer:
    """Steps the policy's optimiser, unless the loss or its gradient is not finite.

    On CUDA a fused Adam clips and skips on the device, through the two tensors that mixed-precision training
    hands it, so the host need not wait for the result. Other devices' fused kernels ignore those tensors.
    """

    def __init__(self, policy: Trainable) -> None:
        self._policy = policy
        self._steps = 0
        self._rates: dict[int, th.Tensor] = {}

    def step(self, gradients: Gradients, max_grad_norm: float | None) -> None:
        optimizer = self._policy.optimizer
        for parameter, gradient in zip(optimized_parameters(self._policy), gradients.values, strict=True):
            if parameter.grad is not gradient:
                parameter.grad = gradient
        if gradients.norm.is_cuda and _is_fused_adam(optimizer):
            self._step_on_device(optimizer, gradients, max_grad_norm)
        elif math.isfinite(gradients.loss_plus_norm):
            if max_grad_norm is not None and (excess := float(gradients.norm) / max_grad_norm) > 1:
                for gradient in gradients.values:
                    if gradient is not None:
                        gradient.div_(excess)
            optimizer.step()
            self._steps += 1
            if self._steps % _CLEAR_EVERY == 0:
                _clear_tiny_moments(optimizer)

    def send_learning_rates(self) -> None:
        """Put the learning rates where a CUDA graph of :meth:`step` reads them."""
        for index, group in enumerate(self._policy.optimizer.param_groups):
            if index not in self._rates:
                self._rates[index] = th.zeros((), device=self._policy.device)
            self._rates[index].fill_(group["lr"])

    def _step_on_device(self, optimizer: Any, gradients: Gradients, max_grad_norm: float | None) -> None:
        optimizer.found_inf = (~gradients.loss_plus_norm.isfinite()).float()
        optimizer.grad_scale = None if max_grad_norm is None else (gradients.norm / max_grad_norm).clamp(min=1.0)
        groups = optimizer.param_groups
        if th.cuda.is_current_stream_capturing():
            # The optimiser's own groups get saved, and a file is to be the same whichever way it was trained.
            optimizer.param_groups = [group | {"lr": self._rates[k], "capturable": True} for k, group in enumerate(groups)]
        try:
            optimizer.step()
        finally:
            optimizer.param_groups = groups
            del optimizer.found_inf, optimizer.grad_scale


def _clear_tiny_moments(optimizer: th.optim.Optimizer) -> None:
    """Keep the running means of Adam, RMSprop and SGD out of the denormal range, in which Intel's processors are slow.

    Those of a unit that has stopped firing decay into that range, and rounding then holds them there. The limits
    are far too small to move a weight.
    """
    for state in optimizer.state.values():
        for key, value in state.items():
            if not isinstance(value, th.Tensor) or value.dtype != th.float32:
                continue
            if key in ("exp_avg", "momentum_buffer", "grad_avg"):
                value.masked_fill_(value.abs() < 1e-28, 0.0)
            elif key in ("exp_avg_sq", "square_avg"):
                value.clamp_(min=1e-34)


def _is_fused_adam(optimizer: th.optim.Optimizer) -> bool:
    return type(optimizer) in (th.optim.Adam, th.optim.AdamW) and all(group["fused"] for group in optimizer.param_groups)


def can_be_captured(optimizer: th.optim.Optimizer) -> bool:
    """Whether a guarded step only runs kernels. A scheduler wraps ``step``, and a hook is a user's code."""
    watched = "step" in vars(optimizer) or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return _is_fused_adam(optimizer) and not watched


def optimizer_outline(optimizer: th.optim.Optimizer) -> tuple[Any, ...]:
    """What a CUDA graph of a step holds fixed: the settings but for the rate, and the memory of the state."""
    settings = (str(group.get(key)) for group in optimizer.param_groups for key in _CAPTURED_SETTINGS)
    # Loading or clearing the state replaces all its tensors, and a tensor is hashed by its identity.
    first = next((state.get("exp_avg") for state in optimizer.state.values()), None)
    return first, can_be_captured(optimizer), *settings
