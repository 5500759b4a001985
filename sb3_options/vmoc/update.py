"""One VMOC update: every loss on a batch, summed so that one backward pass and one optimiser step serve all.

As in the networks, the batch is the last axis.
"""

import math
from typing import NamedTuple

import numpy as np
import torch as th
from torch import Tensor
from torch.nn import functional as F

from sb3_options.networks.distributions import (
    choose,
    entropy_surplus,
    gaussian_parameters,
    masked_log_softmax,
    sample_gaussian,
    squashed_log_prob,
)
from sb3_options.support.tensors import can_bootstrap, entropy, pick, soft_value, twin_loss
from sb3_options.vmoc import losses
from sb3_options.vmoc.buffer import OptionSamples, recent_rows
from sb3_options.vmoc.networks import OptionCritic
from sb3_options.vmoc.policies import MlpOptionPolicy, of_option

#: The share of rows in which the option critic is taught a random option, so that unchosen options have values too.
_PROBE_RATE = 0.1
#: The entropies that the option temperature and the information's weight aim at, as fractions of the largest possible.
_OPTION_ENTROPY, _USAGE_ENTROPY = 0.05, 0.5
#: The most that I(option; action | state) weighs, as a multiple of the action temperature. Below 1, Gaussian options gain
#: nothing by parting. Above 1, discrete ones would gain by losing all entropy, and the temperature would grow for ever.
_GAUSSIAN_DISTINCTNESS, _DISCRETE_DISTINCTNESS = 1.5, 0.5
#: Any state may be an episode's first in the option policy's loss, with this weight, so that it maps out the territories.
_FIRST_STEP_WEIGHT = 1 / 3
#: The logarithm of a tuned switch cost rises by this much at once if the switch rate is twice its target.
_DAMPING = 0.7
#: The lowest log-density of a replayed action, per dimension (a uniform policy has -0.7). An old action can lie any distance
#: out in a Gaussian's tail, and without a floor its entropy bonus and its ``f`` swamp the rewards: the critics diverge.
_REPLAYED_LOG_DENSITY = -3.0


class Objective(NamedTuple):
    """The settings that the losses depend on, other than the policy's coefficients. ``VMOC`` documents them."""

    target_entropy: float | str = "auto"
    target_option_entropy: float | str = "auto"
    target_duration: float | str = "auto"
    mi_form: str = "information"
    option_target: str = "fresh"

    @property
    def target_switch_rate(self) -> float:
        return 1 / (8.0 if isinstance(self.target_duration, str) else self.target_duration)


def live_signals(usage: np.ndarray, switch_rate: float, objective: Objective) -> np.ndarray:
    """What an update knows of the running agent: the surpluses that tune two coefficients, then the options' shares."""
    # A floor under the shares bounds the bonus for an option that has fallen out of use.
    shares = 0.99 * usage + 0.01 / len(usage)
    spread = -(shares @ np.log(shares)) - _USAGE_ENTROPY * math.log(len(usage))
    return np.array([spread, objective.target_switch_rate - switch_rate, *shares], np.float32)


class Actions(NamedTuple):
    """The action policy under one option per row, judged by the action critic. Each is (batch,) unless noted."""

    #: What the action policy climbs, and the same by the lowest twin, which is what the option critic learns.
    soft_values: Tensor
    lowest_soft_values: Tensor
    entropy: Tensor
    entropy_surplus: Tensor
    #: (options, batch): how likely each option finds an action drawn from the row's own.
    log_probs: Tensor


class Update:
    """The losses on one batch. Values and coefficients are in the critics' unit, not in units of reward.

    :param live: The result of :func:`live_signals`.
    """

    def __init__(self, policy: MlpOptionPolicy, objective: Objective, batch: OptionSamples, live: Tensor) -> None:
        self.policy, self.objective, self.batch, self.live = policy, objective, batch, live
        scale = policy.reward_scale()
        self.unit = policy.value_unit(scale)
        self.coefficients, self.log_coefficients = policy.coefficients(scale)
        if policy.switch_weight.tuned:
            # Tuning alone lags behind the switch rate and swings around the target. A share of the present error damps it.
            excess = (live[1:2] / -objective.target_switch_rate).clamp(max=1.0)
            self.coefficients = self.coefficients * F.pad(excess * _DAMPING, (3, 0)).exp()
        in_units = self.coefficients / self.unit
        self.temperature, self.option_temperature, self.information_weight, self.switch_cost = in_units.unbind()
        self.costs = losses.switch_costs(policy.n_options, self.switch_cost)
        #: (batch, 1), and 0 where the task ended.
        self.discounts = th.addcmul(batch.discounts, batch.discounts, batch.dones, value=-1)

        self.inputs, next_inputs = policy.preprocessor(batch.observations), policy.preprocessor(batch.next_observations)
        self.critic_features = policy.critic_extractor(self.inputs)
        shared = policy.share_features_extractor
        self.features = self.critic_features.detach() if shared else policy.features_extractor(self.inputs)
        self.size = len(self.features)
        with th.no_grad():
            next_features = policy.features_extractor(next_inputs)
            self.next_option_values = self._combine(policy.option_critic_target(policy.critic_extractor_target(next_inputs)))
        #: (previous option, option, 2 * batch): the states, then the next states.
        self.option_log_probs = policy.option_logits(th.cat([self.features, next_features])).log_softmax(1)
        now, self.next_log_probs = self.option_log_probs.detach().chunk(2, dim=-1)
        #: Row k is option k's one-hot code. The last is that of "no option yet".
        self.codes = th.eye(policy.n_options + 1, device=scale.device)
        self.previous = self.codes[:, batch.previous_options]
        self.option_choice = (now * self.previous[:, None]).sum(0)
        self.option_values = policy.option_critic(self.critic_features)
        self.action_outputs = policy.action_outputs(self.features)

    def _combine(self, option_values: Tensor) -> Tensor:
        """One value from the option critic's twins: their mean, or for the paper's target their minimum.

        They learn the lowest of the action critic's twins already, and a second minimum acts as a cost of living.
        """
        return option_values.amin(0) if self.objective.option_target == "replayed" else option_values.mean(0)

    def losses(self) -> tuple[Tensor, dict[str, Tensor]]:
        """The total loss, and the scalars to log."""
        critic_loss, discrete_values = self._action_critic_loss(self.action_targets())

        options, probes = self._draw_options()
        chosen = self.codes[:-1, options]
        actions = self._judge_actions(options, chosen, discrete_values)
        with th.no_grad():
            option_targets = self.option_targets(chosen, actions)
        option_critic_loss = twin_loss((self.option_values * chosen).sum(1), option_targets)
        distinctness = losses.option_log_posterior(actions.log_probs, chosen)
        terms = th.stack([actions.soft_values, distinctness, actions.entropy, actions.entropy_surplus])[:, probes:].mean(1)
        value, distinctness, nats, surplus = terms.unbind()
        actor_loss = -value
        if self.objective.mi_form == "information":
            most = self.temperature * (_DISCRETE_DISTINCTNESS if self.policy.discrete else _GAUSSIAN_DISTINCTNESS)
            actor_loss = th.addcmul(actor_loss, th.minimum(self.information_weight, most), distinctness, value=-1)

        option_actor_loss, option_entropy, information = self._option_actor_loss()
        tuning = th.dot(self.log_coefficients, self._surpluses(surplus.detach(), option_entropy))
        ent_coef, option_ent_coef, mi_coef, switch_cost = self.coefficients.unbind()
        return critic_loss + option_critic_loss + option_actor_loss + actor_loss + tuning, {
            "critic_loss": critic_loss,
            "option_critic_loss": option_critic_loss,
            "actor_loss": actor_loss,
            "option_actor_loss": option_actor_loss,
            "entropy": nats,
            "option_entropy": option_entropy,
            "mutual_information": information,
            "action_information": distinctness.detach() + math.log(self.policy.n_options),
            "ent_coef": ent_coef,
            "option_ent_coef": option_ent_coef,
            "mi_coef": mi_coef,
            "switch_cost": switch_cost,
        }

    def action_targets(self) -> Tensor:
        """The action critic's targets: (options, batch)."""
        # A tuned cost only paces the option policy. It has no size in the task's own terms, and in the values it can
        # outweigh a distant reward: the agent then stays in one option's territory instead of going there.
        costs = None if self.policy.switch_weight.tuned else self.costs
        next_values = losses.soft_state_values(self.next_log_probs, self.next_option_values, self.option_temperature, costs)
        return losses.action_value_targets((self.batch.rewards / self.unit).T, self.discounts.T, next_values)

    def _replayed_values(self, critic: OptionCritic, features: Tensor) -> tuple[Tensor, Tensor]:
        """The replayed action's values (twins, options, batch), and the critic's whole output."""
        if not self.policy.discrete:
            values = critic(th.cat([features, self.batch.actions], dim=-1))
            return values, values
        values = critic(features)
        return pick(values.movedim(1, -1), self.batch.actions[:, 0]), values

    def _action_critic_loss(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        predictions, values = self._replayed_values(self.policy.action_critic, self.critic_features)
        usable = can_bootstrap(self.batch.next_action_masks, self.discounts[:, 0])
        return twin_loss(predictions, targets, None if usable is None else usable.expand_as(targets)), values

    def _draw_options(self) -> tuple[Tensor, int]:
        """An option per row, and how many rows at the front got a random one. The action policy learns from the rest."""
        if self.objective.option_target == "replayed":
            return self.batch.options, 0
        probes = int(_PROBE_RATE * self.size)
        return choose(F.pad(self.option_choice[:, probes:], (probes, 0)), dim=0), probes

    def _discrete_log_probs(self) -> Tensor:
        """Every option's policy over the legal actions: (options, batch, actions)."""
        return masked_log_softmax(self.action_outputs.mT, self.batch.action_masks)

    def _judge_actions(self, options: Tensor, chosen: Tensor, discrete_values: Tensor) -> Actions:
        """``chosen`` (options, batch) is ``options`` as one-hot codes."""
        target = self.objective.target_entropy
        if self.policy.discrete:
            all_log_probs = self._discrete_log_probs()
            log_probs = of_option(all_log_probs.mT, options)
            values = (discrete_values.detach().amin(0) * chosen).sum(1).T
            nats = entropy(log_probs.detach())
            surplus = entropy_surplus(nats, target, log_probs, self.batch.action_masks)
            drawn = choose(log_probs.detach())
            soft_values = soft_value(log_probs, values, self.temperature)
            return Actions(soft_values, soft_values.detach(), nats, surplus, pick(all_log_probs, drawn))
        unsquashed = sample_gaussian(*gaussian_parameters((self.action_outputs * chosen[:, None]).sum(0), dim=0))
        log_probs = squashed_log_prob(unsquashed, *gaussian_parameters(self.action_outputs, dim=1), dim=1)
        inputs = th.cat([self.critic_features.detach(), unsquashed.tanh().T], dim=-1)
        values, lowest = self._fresh_values(inputs, chosen)
        nats = (log_probs * chosen).sum(0).neg()
        surplus = nats.detach() - (-self.policy.action_size if isinstance(target, str) else target)
        bonus = self.temperature * nats
        return Actions(values + bonus, lowest + bonus.detach(), nats.detach(), surplus, log_probs)

    def _fresh_values(self, inputs: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's value by one twin, with a gradient, and the lowest of all twins', without: two (batch,).

        The twins share the batch out, so the action policy climbs their mean at the cost of one backward pass.
        """
        critic, twins = self.policy.action_critic, self.policy.n_critics
        if self.size % twins:
            values = (critic(inputs, frozen=True) * chosen).sum(1)
            return values.mean(0), values.detach().amin(0)
        inputs, chosen = inputs.unflatten(0, (twins, -1)), chosen.unflatten(1, (twins, -1)).transpose(0, 1)
        values = (critic(inputs, frozen=True) * chosen).sum(1)
        with th.no_grad():
            lowest = values.detach()
            for shift in range(1, twins):
                lowest = th.minimum(lowest, (critic(inputs.roll(shift, 0)).roll(-shift, 0) * chosen).sum(1))
        return values.flatten(), lowest.flatten()

    def option_targets(self, chosen: Tensor, actions: Actions) -> Tensor:
        """The option critic's target for each row's option (Eq. 8): (batch,)."""
        policy, batch = self.policy, self.batch
        targets, log_probs = actions.lowest_soft_values, actions.log_probs
        if self.objective.option_target == "replayed":
            if policy.discrete:
                log_probs = pick(self._discrete_log_probs(), batch.actions[:, 0])
            else:
                unsquashed = batch.actions.clamp(-0.999, 0.999).atanh().T
                log_probs = squashed_log_prob(unsquashed, *gaussian_parameters(self.action_outputs, dim=1), dim=1)
                log_probs = log_probs.clamp(min=_REPLAYED_LOG_DENSITY * policy.action_size)
            values = self._replayed_values(policy.action_critic_target, policy.critic_extractor_target(self.inputs))[0]
            targets = ((values.amin(0) - self.temperature * log_probs) * chosen).sum(0)
        if self.objective.mi_form == "posterior":
            targets = targets + self.information_weight * losses.option_log_posterior(log_probs + self.option_choice, chosen)
        return targets

    def _option_actor_loss(self) -> tuple[Tensor, Tensor, Tensor]:
        """The option policy's loss, its entropy, and I(option; state)."""
        log_probs = self.option_log_probs.detach()
        probs = log_probs.exp()
        # A state follows the replayed option, and a next state follows what the option policy chooses now. Only the
        # latter tells the current policy which of its own choices last.
        weights = th.cat([self.previous, F.pad(self.option_choice.exp(), (0, 0, 0, 1))], dim=1)
        values = th.cat([self._combine(self.option_values.detach()), self.next_option_values], dim=1)
        nats = th.dot((probs * log_probs).sum(1).flatten(), weights.flatten()) / -weights.shape[1]
        if self.objective.mi_form == "information":
            bonus = losses.information_bonus(log_probs[-1], recent_rows(self.size), self.live[2:])
            values.addcmul_(self.information_weight, bonus)
            weights = th.lerp(weights, self.codes[:, -1:], _FIRST_STEP_WEIGHT)
        best = losses.best_option_policy(values, self.option_temperature, self.costs)
        return losses.option_policy_loss(self.option_log_probs, best, weights), nats, losses.state_information(probs[-1])

    def _surpluses(self, action_surplus: Tensor, option_entropy: Tensor) -> Tensor:
        """For each coefficient, how far what it encourages is above its target. A tuned one falls while that is positive."""
        n_options, target = self.policy.n_options, self.objective.target_option_entropy
        if n_options == 1:
            return F.pad(action_surplus[None], (0, 3))
        target = _OPTION_ENTROPY * math.log(n_options) if isinstance(target, str) else target
        return th.cat([th.stack([action_surplus, option_entropy - target]), self.live[:2]])
