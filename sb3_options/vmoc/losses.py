"""The terms of VMOC's objective, as pure functions of tensors. The batch is always the last axis.

An option policy has the shape (options + 1, options, batch): the previous option, then the option. The last previous
option stands for an episode's first step.
"""

import torch as th
from torch import Tensor


def switch_costs(n_options: int, cost: Tensor) -> Tensor:
    """What each choice costs: (options + 1, options, 1). The first of an episode is free."""
    costs = cost.expand(n_options + 1, n_options, 1).clone()
    costs.diagonal().zero_()
    costs[-1].zero_()
    return costs


def soft_state_values(option_log_probs: Tensor, option_values: Tensor, temperature: Tensor, costs: Tensor | None) -> Tensor:
    """A state's soft value after each previous option (Eq. 9, less any cost of switching).

    An option policy and (options, batch) to (options + 1, batch).
    """
    net_values = option_values if costs is None else option_values - costs
    return th.addcmul(net_values, temperature, option_log_probs, value=-1).mul_(option_log_probs.exp()).sum(1)


def action_value_targets(rewards: Tensor, discounts: Tensor, next_state_values: Tensor) -> Tensor:
    """The action critic's target under every option (Eq. 9, discounted).

    An action's reward and next state do not depend on the option that chose it, so one transition teaches all
    options. Two (batch,) and (options + 1, batch) to (options, batch). ``discounts`` is 0 where the task ended.
    """
    return th.addcmul(rewards, discounts, next_state_values[:-1])


def state_information(in_state: Tensor) -> Tensor:
    """I(option; state) over a batch of p(option | state). It is 0 if one option does all."""
    # The last column is the marginal, so that one pass gives both entropies.
    probs = th.cat([in_state, in_state.mean(1, keepdim=True)], dim=1)
    negative = (probs * probs.clamp(min=1e-30).log()).sum(0)
    return negative[:-1].mean() - negative[-1]


def information_bonus(in_state: Tensor, recent: int, usage: Tensor) -> Tensor:
    """What stands in for log p(option | state) - log p(option), whose mean is I(option; state): (options, batch).

    Each option's log-odds are standardised over the recent states. So each has a territory among the states that the
    agent visits now, and the bonus falls off gradually around it: a switch cost then sets how far an option may stray.
    The plain logarithm is flat within a territory, where a cost stops either no switch or all.

    :param in_state: log p(option | state), of which the last ``recent`` columns are recent states.
    :param usage: The options' shares of the running agent's steps.
    """
    odds = in_state - in_state.mean(0)
    odds = odds - odds[:, -recent:].mean(1, keepdim=True)
    spread = (odds[:, -recent:].square().mean(1, keepdim=True) + 1e-6).sqrt()
    return (odds / spread).clamp(-3.0, 3.0).sub(usage[:, None].log(), alpha=0.5)


def best_option_policy(option_values: Tensor, temperature: Tensor, costs: Tensor) -> Tensor:
    """The option policy that maximises :func:`soft_state_values`, from (options, batch)."""
    net_values = option_values - costs
    advantages = (net_values - net_values.amax(1, keepdim=True)).div_(temperature.clamp(min=1e-12))
    # The floor keeps probabilities out of the denormal range, in which processors are slow.
    return advantages.clamp_(min=-30.0).softmax(1)


def option_policy_loss(option_log_probs: Tensor, best_policy: Tensor, weights: Tensor) -> Tensor:
    """The cross-entropy to the best policy, with ``weights`` (options + 1, batch) over previous options.

    It has the same optimum as the paper's expected value, but its gradient does not vanish for an unlikely option.
    """
    return th.dot((best_policy * (weights[:, None] / -weights.shape[1])).flatten(), option_log_probs.flatten())


def option_log_posterior(action_log_probs: Tensor, chosen: Tensor) -> Tensor:
    """log p(option | state, action) of each row's option, which is one-hot in ``chosen``: two (options, batch) to (batch,).

    :param action_log_probs: Each option's log-probability of the action, plus that of the option if the prior is not uniform.
    """
    return (action_log_probs.log_softmax(0) * chosen).sum(0)
