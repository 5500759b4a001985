"""The terms of VMOC's objective, as pure functions of tensors."""

import math

import torch as th
from torch import Tensor

from sb3_options.common.losses import entropy, pick, soft_value


def switch_matrix(n_options: int, like: Tensor) -> Tensor:
    """1 where going from a previous option to an option is a switch: (options + 1, options).

    The last row is an episode's first step, which has no previous option and so pays no switch cost.
    """
    switches = 1 - th.eye(n_options, dtype=like.dtype, device=like.device)
    return th.cat([switches, switches.new_zeros(1, n_options)])


def soft_state_values(option_log_probs: Tensor, option_values: Tensor, temperature: Tensor, switch_cost: Tensor) -> Tensor:
    """A state's soft value after each previous option (Eq. 9, less the cost of switching).

    (batch, options + 1, options) and (batch, options) to (batch, options + 1).
    """
    costs = switch_cost * switch_matrix(option_values.shape[-1], option_values)
    return soft_value(option_log_probs, option_values.unsqueeze(-2) - costs, temperature)


def action_value_targets(rewards: Tensor, discounts: Tensor, next_state_values: Tensor) -> Tensor:
    """The action critic's target under every option (Eq. 9, discounted).

    An action's reward and next state do not depend on the option that chose it, so one transition teaches all
    options. Two (batch, 1) and (batch, options + 1) to (batch, options). ``discounts`` is 0 where the task ended.
    """
    return rewards + discounts * next_state_values[:, :-1]


def choice_in_state(option_log_probs: Tensor) -> Tensor:
    """p(option | state), with the previous option averaged out: (batch, options + 1, options) to (batch, options)."""
    return option_log_probs[:, :-1].exp().mean(1)


def state_information(in_state: Tensor) -> Tensor:
    """I(option; state) over a batch of p(option | state). It is 0 if one option does all, or if none ever ends."""
    return th.special.entr(in_state.mean(0)).sum() - th.special.entr(in_state).sum(-1).mean()


def information_bonus(in_state: Tensor, usage: Tensor) -> Tensor:
    """log p(option | state) - log p(option), whose mean is I(option; state): (batch, options) and (options,).

    p(option | state) is mixed evenly with a uniform choice. Otherwise an option that has been ruled out in a state
    would stay so for ever, however little it is used.
    """
    return (0.5 * in_state + 0.5 / in_state.shape[-1]).log() - usage.log()


def best_option_policy(option_values: Tensor, temperature: Tensor, switch_cost: Tensor) -> Tensor:
    """The policy that maximises :func:`soft_state_values`: (batch, options) to (batch, options + 1, options)."""
    net_values = option_values.unsqueeze(-2) - switch_cost * switch_matrix(option_values.shape[-1], option_values)
    advantages = (net_values - net_values.amax(-1, keepdim=True)) / temperature.clamp(min=1e-12)
    # The floor keeps probabilities out of the denormal range, in which processors are slow.
    return advantages.clamp(min=-30.0).softmax(-1)


def option_policy_loss(option_log_probs: Tensor, best_policy: Tensor, weights: Tensor) -> Tensor:
    """The cross-entropy to the best policy, with ``weights`` (batch, options + 1) over previous options.

    It has the same optimum as the paper's expected value, but its gradient does not vanish for an unlikely option.
    """
    return -(weights * (best_policy * option_log_probs).sum(-1)).sum(-1).mean()


def option_log_posterior(action_log_probs: Tensor, option_log_prior: Tensor | float, options: Tensor) -> Tensor:
    """log p(option | state, action), from each option's log-probability of the action: (batch, options) to (batch,).

    With the option policy as the prior, this is the non-positive reading of the paper's ``f``.
    """
    return pick((action_log_probs + option_log_prior).log_softmax(-1), options)


def usage_surplus(usage: Tensor, target_fraction: float) -> Tensor:
    """How far the entropy of the options' shares is above ``target_fraction`` of the largest possible."""
    return entropy(usage.log()) - target_fraction * math.log(usage.shape[-1])
