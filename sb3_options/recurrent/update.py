"""The control losses on a batch of beliefs: soft Q-learning for discrete actions, SAC for continuous ones."""

from typing import NamedTuple

import torch as th
from torch import Tensor

from sb3_options.networks.distributions import entropy_surplus, gaussian_parameters, sample_gaussian, squashed_log_prob
from sb3_options.recurrent import losses
from sb3_options.recurrent.buffer import SequenceSamples
from sb3_options.recurrent.policy import RecurrentPolicy
from sb3_options.support.tensors import can_bootstrap, entropy, masked_mean, pick, twin_loss


class ControlLosses(NamedTuple):
    """Scalars, in the critics' unit."""

    #: The temporal-difference error, which trains the critics and everything before them.
    td: Tensor
    #: The actor's and the temperature's losses, which train nothing else.
    policy: Tensor | float
    metrics: dict[str, Tensor]


def unroll(policy: RecurrentPolicy, batch: SequenceSamples) -> tuple[Tensor, Tensor]:
    """The recurrent state at the windows' start, and the core's outputs over them: (time, batch, hidden)."""
    state = batch.states
    if batch.burn_in is not None:
        with th.no_grad():
            inputs = policy.embed(batch.burn_in.observations, batch.burn_in.previous_actions)
            state = policy.memory.burn_in(inputs, batch.burn_in.mask, state)
    return state, policy.observe(batch.observations, batch.previous_actions, state)[0]


def soft_q_losses(
    policy: RecurrentPolicy, batch: SequenceSamples, beliefs: Tensor, target_entropy: float | str
) -> ControlLosses:
    """Double soft Q-learning: the online critics give the policy, and the target critics its value."""
    length, unit, masks = len(batch.mask), policy.value_unit(), batch.action_masks
    ent_coef = policy.temperature(policy.reward_scale())
    q_values = policy.critic(beliefs)
    with th.no_grad():
        log_probs = losses.softmax_policy(q_values.mean(0), ent_coef / unit, masks)
        values = losses.soft_q_value(log_probs, policy.critic_target(beliefs).amin(0), ent_coef / unit, masks)
        targets = losses.td_targets(batch.rewards / unit, batch.discounts, batch.next_steps, values)
        nats = entropy(log_probs)
        surplus = masked_mean(entropy_surplus(nats, target_entropy, log_probs, masks)[:length], batch.mask)
    next_masks = None if masks is None else masks.gather(0, batch.next_steps[..., None].expand_as(masks[:length]))
    usable = can_bootstrap(next_masks, batch.discounts)
    mask = batch.mask if usable is None else batch.mask * usable
    td = twin_loss(pick(q_values[:, :length], batch.actions[..., 0]), targets, mask)
    metrics = {"entropy": masked_mean(nats[:length], batch.mask), "ent_coef": ent_coef}
    return ControlLosses(td, policy.temperature.loss(surplus), metrics)


def actor_critic_losses(
    policy: RecurrentPolicy, batch: SequenceSamples, beliefs: Tensor, target_entropy: float | str
) -> ControlLosses:
    """SAC on the beliefs. The actor's loss does not reach them: it would fight the critics for the memory."""
    length, unit = len(batch.mask), policy.value_unit()
    ent_coef = policy.temperature(policy.reward_scale())
    fixed_beliefs = beliefs.detach()
    mean, log_std = gaussian_parameters(policy.actor(fixed_beliefs))
    unsquashed = sample_gaussian(mean, log_std)
    nats = -squashed_log_prob(unsquashed, mean, log_std)
    bonus = ent_coef / unit * nats
    # One action drawn at each step serves the actor's loss there, and the targets of the steps before.
    inputs = th.cat([fixed_beliefs, unsquashed.tanh()], dim=-1)
    with th.no_grad():
        values = policy.critic_target(inputs).amin(0)[..., 0] + bonus
        targets = losses.td_targets(batch.rewards / unit, batch.discounts, batch.next_steps, values)
    td = twin_loss(policy.critic(th.cat([beliefs[:length], batch.actions], dim=-1))[..., 0], targets, batch.mask)
    actor_loss = -masked_mean(policy.critic(inputs[:length], frozen=True).amin(0)[..., 0] + bonus[:length], batch.mask)
    mean_nats = masked_mean(nats[:length].detach(), batch.mask)
    surplus = mean_nats - (-policy.action_size if isinstance(target_entropy, str) else target_entropy)
    metrics = {"actor_loss": actor_loss, "entropy": mean_nats, "ent_coef": ent_coef}
    return ControlLosses(td, actor_loss + policy.temperature.loss(surplus), metrics)
