"""The terms of VMOC's objective, as pure functions of tensors.

An option policy has the shape (batch, options + 1, options): the previous option, then the option. The last previous
option stands for an episode's first step.
"""

import torch as th
from torch import Tensor

from sb3_options.networks.distributions import pick
from sb3_options.networks.option_heads import log_softmax


def switch_costs(n_options: int, cost: Tensor) -> Tensor:
    """What each choice costs: (options + 1, options). The first of an episode is free."""
    costs = cost.expand(n_options + 1, n_options).clone()
    costs.diagonal().zero_()
    costs[-1].zero_()
    return costs


def soft_state_values(option_log_probs: Tensor, option_values: Tensor, temperature: Tensor, costs: Tensor | None) -> Tensor:
    """A state's soft value after each previous option (Eq. 9, less any cost of switching).

    An option policy and (batch, options) to (batch, options + 1).
    """
    net_values = option_values[:, None] if costs is None else option_values[:, None] - costs
    return th.addcmul(net_values, temperature, option_log_probs, value=-1).mul_(option_log_probs.exp()).sum(-1)


def state_information(in_state: Tensor) -> Tensor:
    """I(option; state) over a batch of p(option | state). It is 0 if one option does all."""
    # The last row is the marginal, so that one pass gives both entropies.
    probs = th.cat([in_state, in_state.mean(0, keepdim=True)])
    negative_entropy = (probs * probs.clamp(min=1e-30).log()).sum(-1)
    return negative_entropy[:-1].mean() - negative_entropy[-1]


def information_bonus(in_state: Tensor, n_recent: int, usage: Tensor) -> Tensor:
    """What stands in for log p(option | state) - log p(option), whose mean is I(option; state): (batch, options).

    Each option's log-odds are standardised over the recent states. So each has a territory among the states that the
    agent visits now, and the bonus falls off gradually around it: a switch cost then sets how far an option may stray.
    The plain logarithm is flat within a territory, where a cost stops either no switch or all.

    :param in_state: log p(option | state), of which the last ``n_recent`` rows are recent states.
    :param usage: The options' shares of the running agent's steps.
    """
    odds = in_state - in_state.mean(-1, keepdim=True)
    odds = odds - odds[-n_recent:].mean(0)
    spread = (odds[-n_recent:].square().mean(0) + 1e-6).sqrt()
    return (odds / spread).clamp(-3.0, 3.0).sub(usage.log(), alpha=0.5)


def best_option_policy(option_values: Tensor, temperature: Tensor, costs: Tensor) -> Tensor:
    """The option policy that maximises :func:`soft_state_values`, from (batch, options)."""
    # The batch goes last in memory, where the option policy has it.
    net_values = option_values.T.contiguous().T[:, None] - costs
    advantages = (net_values - net_values.amax(-1, keepdim=True)).div_(temperature.clamp(min=1e-12))
    # The floor keeps probabilities out of the denormal range, in which processors are slow.
    return log_softmax(advantages.clamp_(min=-30.0)).exp()


def cross_entropy(option_log_probs: Tensor, option_probs: Tensor, weights: Tensor) -> Tensor:
    """The mean cross-entropy of two option policies, with ``weights`` (batch, options + 1) over previous options."""
    return (option_log_probs * (option_probs * weights.T.contiguous().T[..., None])).sum() / -len(weights)


def option_log_posterior(action_log_probs: Tensor, options: Tensor) -> Tensor:
    """log p(option | state, action) of each row's option: (batch, options) and (batch,) to (batch,).

    :param action_log_probs: Each option's log-probability of the action, plus that of the option if the prior is not uniform.
    """
    return pick(action_log_probs.log_softmax(-1), options)
