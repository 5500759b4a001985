"""The terms of on-policy methods, as pure functions."""

import numpy as np
import torch as th
from torch import Tensor

from sb3_options.replay.rollouts import Rollout


def advantages(rollout: Rollout, values: Tensor, values_after: Tensor, gamma: float, gae_lambda: float) -> Tensor:
    """Generalised advantage estimates: (time, env), as are both values. With ``gae_lambda=1``, the return less the value.

    :param values_after: What each step's next state is worth. It counts where a time limit or the rollout cuts an episode.
    """
    cut = th.cat([rollout.ends[:-1], th.ones_like(rollout.ends[:1])])
    following = th.where(cut, values_after, values.roll(-1, 0)) * ~rollout.terminated
    # The recursion is a few numbers a step, at which NumPy is several times faster.
    sums = (rollout.rewards + gamma * following - values).cpu().numpy()
    weights = np.float32(gamma * gae_lambda) * ~cut.cpu().numpy()
    for time in reversed(range(len(sums) - 1)):
        sums[time] += weights[time] * sums[time + 1]
    return th.from_numpy(sums).to(values.device)


def returns(rollout: Rollout, values_after: Tensor, gamma: float) -> Tensor:
    """Discounted returns, which bootstrap only where an episode is cut: (time, env)."""
    return advantages(rollout, th.zeros_like(values_after), values_after, gamma, 1.0)


def standardize(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.std(correction=0) + 1e-8)


def clipped_surrogate(log_ratios: Tensor, advantages: Tensor, clip_range: Tensor) -> Tensor:
    """PPO's loss, from the logarithms of new over old probabilities."""
    # Far outside the clipping range, an overflow would turn a zero gradient into NaN.
    ratios = log_ratios.clamp(max=20.0).exp()
    return -th.minimum(ratios * advantages, ratios.clamp(1 - clip_range, 1 + clip_range) * advantages).mean()


def score_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """The plain policy gradient's loss."""
    return -(log_probs * advantages.detach()).mean()


def value_loss(values: Tensor, returns: Tensor) -> Tensor:
    return (values - returns).square().mean()


def entropy_of(probs: Tensor) -> Tensor:
    """The mean entropy of (batch, choices)."""
    return -(probs * probs.clamp(min=1e-30).log()).sum(-1).mean()


def termination_loss(stop_probs: Tensor, option_values: Tensor, choice: Tensor, previous: Tensor, margin: float) -> Tensor:
    """An option is to stop where it is worth ``margin`` less than a new choice. An episode's first step has none to stop.

    :param stop_probs: The previous option's chance of stopping: (batch,).
    :param choice: The probabilities of a new choice: (batch, options), as ``option_values`` is.
    """
    with th.no_grad():
        lead = option_values.gather(1, previous.clamp(min=0)[:, None])[:, 0] - (choice * option_values).sum(-1)
    return (stop_probs * ((lead + margin) * (previous >= 0))).mean()


def marginal_log_likelihoods(first_choice: Tensor, kernels: Tensor, action_log_probs: Tensor) -> Tensor:
    """log p(action | the episode so far) at each step, with the options summed out by a forward filter: (time,).

    :param first_choice: The options' probabilities at the first step: (options,).
    :param kernels: At each later step, those after each previous option: (time - 1, options, options).
    :param action_log_probs: Each option's log-probability of each step's action: (time, options).
    """
    # The filter's steps are matrices, so all their running products take log2(time) rounds and no loop over time.
    products = action_log_probs[:-1].softmax(-1)[:, :, None] * kernels
    for span in (2**power for power in range(max(len(products) - 1, 0).bit_length())):
        longer = products[:-span] @ products[span:]
        products = th.cat([products[:span], longer / longer.detach().sum((1, 2), keepdim=True).clamp(min=1e-30)])
    beliefs = th.cat([first_choice[None], first_choice @ products]).clamp(min=1e-30)
    return (beliefs.log().log_softmax(-1) + action_log_probs).logsumexp(-1)
