"""One optimiser step that never lets a bad number reach the weights."""

import torch as th
from torch import Tensor

from sb3_options.common.policy import StatefulPolicy


def guarded_step(policy: StatefulPolicy, loss: Tensor, max_grad_norm: float | None) -> Tensor:
    """Descend on ``loss``, unless it or its gradient is not finite. Return the gradient's norm.

    A fused optimiser clips and skips on the device, through the two tensors that mixed-precision training
    hands it, so the host need not wait for the result.
    """
    optimizer = policy.optimizer
    optimizer.zero_grad()
    loss.backward()
    gradients = [parameter.grad for parameter in policy.network_parameters if parameter.grad is not None]
    norm = th.linalg.vector_norm(th.stack(th._foreach_norm(gradients)))
    bad = ~(norm + loss.detach()).isfinite()
    excess = None if max_grad_norm is None else (norm / max_grad_norm).clamp(min=1.0)
    if optimizer.param_groups[0].get("fused"):
        optimizer.found_inf = bad.float()  # type: ignore[attr-defined]
        optimizer.grad_scale = excess  # type: ignore[attr-defined]
        optimizer.step()
    elif not bad:
        if excess is not None:
            th._foreach_div_(gradients, excess)
        optimizer.step()
    policy.project_coefficients()
    return norm
