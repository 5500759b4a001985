"""One optimiser step that never lets a bad number reach the weights."""

import math
from typing import Any

import numpy as np
import torch as th

from sb3_options.accelerate.gradients import Gradients, optimized_parameters
from sb3_options.common.policy import StatefulPolicy

#: The steps between two calls of :func:`_clear_tiny_moments`. In as many, a momentum of 0.9 leaves about 1/40,000.
_CLEAR_EVERY = 100


class Descent:
    """Steps the policy's optimiser, unless the loss or its gradient is not finite.

    On a GPU a fused optimiser clips and skips on the device, through the two tensors that mixed-precision training
    hands it, so the host need not wait for the result.
    """

    def __init__(self, policy: StatefulPolicy) -> None:
        self.policy = policy
        self._last: tuple[Gradients | None, Any] = (None, None)
        self._adam: list[_AdamGroup] = []
        self._steps = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Descent, (self.policy,)

    def step(self, gradients: Gradients, max_grad_norm: float | None) -> None:
        optimizer: Any = self.policy.optimizer
        for parameter, gradient in zip(optimized_parameters(self.policy), gradients.values, strict=True):
            if parameter.grad is not gradient:
                parameter.grad = gradient
        if optimizer.param_groups[0].get("fused") and not gradients.check.is_cpu:
            optimizer.found_inf = (~gradients.check.isfinite()).float()
            optimizer.grad_scale = None if max_grad_norm is None else (gradients.norm / max_grad_norm).clamp(min=1.0)
            optimizer.step()
        elif math.isfinite(gradients.check):
            if max_grad_norm is not None and (excess := float(gradients.norm) / max_grad_norm) > 1:
                th._foreach_div_([gradient for gradient in gradients.values if gradient is not None], excess)
            self._step_on_cpu(gradients)
            self._steps += 1
            if self._steps % _CLEAR_EVERY == 0:
                _clear_tiny_moments(optimizer)
        self.policy.project_coefficients()

    def _step_on_cpu(self, gradients: Gradients) -> None:
        """A recording gives the same tensors each time, so plain Adam's lists of them are gathered only once."""
        optimizer = self.policy.optimizer
        # Loading the optimiser's state, or clearing it, replaces its entries.
        entry = next(iter(optimizer.state.values()), None)
        if gradients is not self._last[0] or entry is None or entry is not self._last[1] or not _is_plain_adam(optimizer):
            self._last, self._adam = (gradients, entry), []
            optimizer.step()
            return
        self._adam = self._adam or [_AdamGroup(optimizer, group) for group in optimizer.param_groups]
        for group in self._adam:
            group.step()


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


def _is_plain_adam(optimizer: th.optim.Optimizer) -> bool:
    watched = "step" in vars(optimizer) or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    if watched or type(optimizer) is not th.optim.Adam:
        return False
    return all(group["fused"] and not (group["amsgrad"] or group["weight_decay"]) for group in optimizer.param_groups)


class _AdamGroup:
    """A group of a fused Adam that has taken a step. Adam's own ``step`` spends twice as long in Python as in its kernel."""

    def __init__(self, optimizer: th.optim.Optimizer, settings: dict[str, Any]) -> None:
        self.settings = settings
        parameters = [parameter for parameter in settings["params"] if parameter.grad is not None]
        states = [optimizer.state[parameter] for parameter in parameters]
        self.counts = np.array([float(state["step"]) for state in states], np.float32)
        for index, state in enumerate(states):
            state["step"] = th.from_numpy(self.counts[index, ...])
        first, second, counts = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
        gradients = [parameter.grad for parameter in parameters]
        self.tensors: Any = [parameter.detach() for parameter in parameters], gradients, first, second, [], counts

    def step(self) -> None:
        if len(self.counts):
            self.counts += 1
            lr, (beta1, beta2), eps, maximize = (self.settings[key] for key in ("lr", "betas", "eps", "maximize"))
            th._fused_adam_(
                *self.tensors, lr=lr, beta1=beta1, beta2=beta2, weight_decay=0.0, eps=eps, amsgrad=False, maximize=maximize
            )
