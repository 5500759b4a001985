"""One VMOC update: every loss on a batch, summed so that one backward pass and one optimiser step serve all."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch as th
from torch import Tensor

from sb3_options.common.distributions import (
    choose,
    entropy_surplus,
    gaussian_parameters,
    masked_log_softmax,
    sample_gaussian,
    squashed_log_prob,
)
from sb3_options.common.losses import can_bootstrap, entropy, masked_mean, pick, soft_value, twin_loss
from sb3_options.vmoc import losses
from sb3_options.vmoc.buffer import OptionSamples
from sb3_options.vmoc.networks import OptionCritic
from sb3_options.vmoc.policies import MlpOptionPolicy, of_option

#: The share of rows in which the option critic is taught a random option, so that unchosen options have values too.
_PROBE_RATE = 0.1
#: The entropies that the option temperature and the information's weight aim at, as fractions of the largest possible.
_OPTION_ENTROPY, _USAGE_ENTROPY = 0.15, 0.75
#: The most that I(option; action | state) weighs, as a multiple of the action temperature. From 1 up, a policy would gain
#: as much by narrowing as it loses in entropy.
_DISTINCTNESS = 0.5


@dataclass(frozen=True)
class Objective:
    """The settings that the losses depend on, other than the policy's coefficients. ``VMOC`` documents them."""

    target_entropy: float | str = "auto"
    target_option_entropy: float | str = "auto"
    target_duration: float | str = "auto"
    mi_form: str = "information"
    option_target: str = "fresh"

    @property
    def target_switch_rate(self) -> float:
        return 1 / (8.0 if isinstance(self.target_duration, str) else self.target_duration)


class Actions(NamedTuple):
    """The action policy under one option per row, judged by the action critic. Each is (batch,) unless noted."""

    soft_values: Tensor
    entropy: Tensor
    entropy_surplus: Tensor
    #: (batch, options): how likely each option finds an action drawn from the row's own.
    log_probs: Tensor


class Update:
    """The losses on one batch. Values and coefficients are in the critics' unit, not in units of reward.

    :param usage: The options' recent shares of the steps, and ``switch_rate`` the recent share of switches.
    """

    def __init__(
        self, policy: MlpOptionPolicy, objective: Objective, batch: OptionSamples, usage: Tensor, switch_rate: Tensor
    ) -> None:
        self.policy, self.objective, self.batch, self.usage, self.switch_rate = policy, objective, batch, usage, switch_rate
        scale, self.unit = policy.reward_scale(), policy.value_unit()
        self.coefficients = {
            "ent_coef": policy.temperature(scale),
            "option_ent_coef": policy.option_temperature(scale),
            "mi_coef": policy.information_weight(scale),
            "switch_cost": policy.switch_weight(scale),
        }
        in_units = th.stack(list(self.coefficients.values())) / self.unit
        self.temperature, self.option_temperature, self.information_weight, self.switch_cost = in_units.unbind()

        self.inputs, next_inputs = policy.preprocessor(batch.observations), policy.preprocessor(batch.next_observations)
        self.critic_features = policy.critic_extractor(self.inputs)
        shared = policy.share_features_extractor
        self.features = self.critic_features.detach() if shared else policy.features_extractor(self.inputs)
        with th.no_grad():
            next_features = policy.features_extractor(next_inputs)
            self.next_option_values = policy.option_critic_target(policy.critic_extractor_target(next_inputs)).amin(0)[:, 0]
        #: (2 * batch, previous option, option): the states, then the next states.
        self.option_log_probs = policy.option_logits(th.cat([self.features, next_features])).log_softmax(-1)
        self.size = len(self.features)
        self.option_choice = of_option(self.option_log_probs[: self.size].detach(), batch.previous_options)
        self.option_values = policy.option_critic(self.critic_features)[:, :, 0]
        self.action_outputs = policy.action_outputs(self.features)

    def losses(self) -> tuple[Tensor, dict[str, Tensor]]:
        """The total loss, and the scalars to log."""
        policy, objective = self.policy, self.objective
        next_log_probs = self.option_log_probs[self.size :].detach()
        next_values = losses.soft_state_values(
            next_log_probs, self.next_option_values, self.option_temperature, self.switch_cost
        )
        critic_loss, discrete_values = self._action_critic_loss(self.action_targets(next_values))

        options, chosen = self._draw_options()
        actions = self._judge_actions(options, discrete_values)
        option_critic_loss = twin_loss(pick(self.option_values, options), self.option_targets(options, actions))
        distinctness = masked_mean(losses.option_log_posterior(actions.log_probs, 0.0, options), chosen)
        actor_loss = -masked_mean(actions.soft_values, chosen)

        option_actor_loss, option_entropy, information = self._option_actor_loss()
        if objective.mi_form == "information":
            actor_loss = actor_loss - th.minimum(self.information_weight, _DISTINCTNESS * self.temperature) * distinctness

        tuning = self._option_tuning_loss(option_entropy) + policy.temperature.loss(
            masked_mean(actions.entropy_surplus, chosen)
        )
        return critic_loss + option_critic_loss + option_actor_loss + actor_loss + tuning, {
            "critic_loss": critic_loss,
            "option_critic_loss": option_critic_loss,
            "actor_loss": actor_loss,
            "option_actor_loss": option_actor_loss,
            "entropy": masked_mean(actions.entropy, chosen),
            "option_entropy": option_entropy,
            "mutual_information": information,
            "action_information": distinctness + math.log(policy.n_options),
            **self.coefficients,
        }

    def action_targets(self, next_state_values: Tensor) -> Tensor:
        """The action critic's targets: (batch, options)."""
        batch = self.batch
        if self.policy.switch_weight.tuned and self.policy.n_options > 1:
            # A tuned cost prices switches beyond the allowed rate. Refunding that rate leaves no reason to end an episode.
            next_state_values = next_state_values + self.switch_cost * self.objective.target_switch_rate
        return losses.action_value_targets(batch.rewards / self.unit, batch.discounts * (1 - batch.dones), next_state_values)

    def _replayed_values(self, critic: OptionCritic, features: Tensor) -> tuple[Tensor, Tensor]:
        """The replayed action's values (twins, batch, options), and the critic's whole output."""
        if not self.policy.discrete:
            values = critic(th.cat([features, self.batch.actions], dim=-1))
            return values[:, :, 0], values
        values = critic(features)
        return pick(values.transpose(-1, -2), self.batch.actions), values

    def _action_critic_loss(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        predictions, values = self._replayed_values(self.policy.action_critic, self.critic_features)
        batch = self.batch
        usable = can_bootstrap(batch.next_action_masks, (batch.discounts * (1 - batch.dones))[:, 0])
        return twin_loss(predictions, targets, None if usable is None else usable[:, None].expand_as(targets)), values.detach()

    def _draw_options(self) -> tuple[Tensor, Tensor | None]:
        """An option per row, and 1 where the option policy chose it. The action policy learns only from those."""
        if self.objective.option_target == "replayed":
            return self.batch.options, None
        chosen = (th.arange(self.size, device=self.unit.device) >= int(_PROBE_RATE * self.size)).float()
        return choose(self.option_choice * chosen[:, None]), chosen

    def _judge_actions(self, options: Tensor, discrete_values: Tensor) -> Actions:
        target = self.objective.target_entropy
        if self.policy.discrete:
            masks = self.batch.action_masks
            all_log_probs = masked_log_softmax(self.action_outputs, None if masks is None else masks[:, None])
            log_probs = of_option(all_log_probs, options)
            values = pick(discrete_values.amin(0), options[:, None])
            nats = entropy(log_probs.detach())
            surplus = entropy_surplus(nats, target, log_probs, masks)
            drawn = choose(log_probs.detach())
            return Actions(soft_value(log_probs, values, self.temperature), nats, surplus, pick(all_log_probs, drawn[:, None]))
        unsquashed = sample_gaussian(*gaussian_parameters(of_option(self.action_outputs, options)))
        log_probs = squashed_log_prob(unsquashed[:, None], *gaussian_parameters(self.action_outputs))
        inputs = th.cat([self.critic_features.detach(), unsquashed.tanh()], dim=-1)
        values = pick(self.policy.action_critic(inputs, frozen=True)[:, :, 0], options).amin(0)
        nats = -pick(log_probs, options)
        surplus = nats.detach() - (-self.policy.action_size if isinstance(target, str) else target)
        return Actions(values + self.temperature * nats, nats.detach(), surplus, log_probs)

    @th.no_grad()
    def option_targets(self, options: Tensor, actions: Actions) -> Tensor:
        """The option critic's target for each row's option (Eq. 8): (batch,)."""
        policy, batch = self.policy, self.batch
        targets, log_probs = actions.soft_values, actions.log_probs
        if self.objective.option_target == "replayed":
            if policy.discrete:
                masks = None if batch.action_masks is None else batch.action_masks[:, None]
                log_probs = pick(masked_log_softmax(self.action_outputs, masks), batch.actions)
            else:
                unsquashed = batch.actions.clamp(-0.999, 0.999).atanh()
                log_probs = squashed_log_prob(unsquashed[:, None], *gaussian_parameters(self.action_outputs))
            values = self._replayed_values(policy.action_critic_target, policy.critic_extractor_target(self.inputs))[0]
            targets = pick(values.amin(0) - self.temperature * log_probs, options)
        if self.objective.mi_form == "posterior":
            targets = targets + self.information_weight * losses.option_log_posterior(log_probs, self.option_choice, options)
        return targets

    def _option_actor_loss(self) -> tuple[Tensor, Tensor, Tensor]:
        """The option policy's loss, its entropy, and I(option; state)."""
        log_probs, weights = self.option_log_probs.detach(), self._previous_option_weights()
        values = th.cat([self.option_values.detach().amin(0), self.next_option_values])
        in_state = losses.choice_in_state(log_probs)
        if self.objective.mi_form == "information":
            values = values + self.information_weight * losses.information_bonus(in_state, self.usage)
        best = losses.best_option_policy(values, self.option_temperature, self.switch_cost)
        loss = losses.option_policy_loss(self.option_log_probs, best, weights)
        return loss, (weights * entropy(log_probs)).sum(-1).mean(), losses.state_information(in_state)

    def _previous_option_weights(self) -> Tensor:
        """Which previous option each row follows: (2 * batch, options + 1).

        A state follows the replayed option, and a next state follows what the option policy chooses now. Only the
        latter tells the current policy which of its own choices last.
        """
        slots = th.arange(self.policy.n_options + 1, device=self.unit.device)
        replayed = (self.batch.previous_options[:, None] % len(slots) == slots).float()
        return th.cat([replayed, th.nn.functional.pad(self.option_choice.exp(), (0, 1))])

    def _option_tuning_loss(self, option_entropy: Tensor) -> Tensor | float:
        policy, objective = self.policy, self.objective
        if policy.n_options == 1:
            return 0.0
        target = objective.target_option_entropy
        target = _OPTION_ENTROPY * math.log(policy.n_options) if isinstance(target, str) else target
        return (
            policy.option_temperature.loss(option_entropy - target)
            + policy.information_weight.loss(losses.usage_surplus(self.usage, _USAGE_ENTROPY))
            + policy.switch_weight.loss(objective.target_switch_rate - self.switch_rate)
        )
