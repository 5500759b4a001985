"""The temporal-difference terms of the recurrent algorithms, as pure functions of tensors."""

from torch import Tensor

from sb3_options.networks.distributions import mask_logits, masked_log_softmax, max_entropy
from sb3_options.support.tensors import soft_value


def softmax_policy(q_values: Tensor, temperature: Tensor, action_masks: Tensor | None) -> Tensor:
    """The log-probabilities of soft Q-learning's policy. At a temperature of 0 it is greedy."""
    advantages = q_values - mask_logits(q_values, action_masks).amax(-1, keepdim=True)
    # The floor keeps probabilities out of the denormal range, in which processors are slow.
    return masked_log_softmax((advantages / temperature.clamp(min=1e-20)).clamp(-50.0, 0.0), action_masks)


def soft_q_value(log_probs: Tensor, q_values: Tensor, temperature: Tensor, action_masks: Tensor | None) -> Tensor:
    """A state's soft value under a uniform action prior (SVQN, Eq. 8): two (..., actions) to (...).

    If the policy is the softmax of ``q_values``, this is ``temperature * log(mean(exp(q_values / temperature)))``.
    """
    return soft_value(log_probs, q_values, temperature) - temperature * max_entropy(q_values, action_masks)


def td_targets(rewards: Tensor, discounts: Tensor, next_steps: Tensor, values: Tensor) -> Tensor:
    """n-step targets (SVQN, Eq. 9, discounted): three (length, batch) and (time, batch) to (length, batch)."""
    return rewards + discounts * values.gather(0, next_steps)
