"""VMOC's objective for the two policies and the option critic. Values and coefficients are in the critics' unit."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch as th
from torch import Tensor
from torch.nn import functional as F

from sb3_options.learner.objective import Loss, Objective, Transitions
from sb3_options.learner.sac import PolicyEvaluation
from sb3_options.losses import options as losses
from sb3_options.losses.values import twin_loss
from sb3_options.networks.distributions import Categorical, Draw, choose, pick
from sb3_options.networks.option_heads import log_softmax, of_option
from sb3_options.replay.samplers import count_recent
from sb3_options.vmoc.controller import OptionController

#: The share of rows in which the option critic is taught a random option, so that unchosen options have values too.
_PROBE_RATE = 0.1
#: The entropies that the option temperature and the information's weight aim at, as fractions of the largest possible.
_OPTION_ENTROPY, _USAGE_ENTROPY = 0.05, 0.5
#: The option policy is also trained as if each state were an episode's first, with this weight. That maps out the territories.
_FIRST_STEP_WEIGHT = 1 / 3
#: The logarithm of a tuned switch cost rises by this much at once if the switch rate is twice its target.
_DAMPING = 0.7


class Coefficients(NamedTuple):
    ent_coef: Tensor
    option_ent_coef: Tensor
    mi_coef: Tensor
    switch_cost: Tensor


class Actions(NamedTuple):
    """An action drawn in each row under that row's option."""

    options: Tensor
    #: Every option's action policy, over (batch, options), and the draw from the row's own.
    policies: Any
    draw: Draw
    #: What the policy climbs, and the lowest action critic's value plus the entropy bonus.
    soft_values: Tensor
    lowest_soft_values: Tensor
    entropy_surplus: Tensor


class EvaluationOfAnyOption(PolicyEvaluation):
    """Teaches each step to a random option, since its outcome does not depend on who chose the action.

    A scalar critic has outputs of their own for each option. On a share of the steps each, the luckiest would be chosen.
    """

    controller: OptionController

    def __call__(self, batch: Transitions) -> Loss:
        options = (th.rand_like(batch.rewards) * self.controller.n_options).long() % self.controller.n_options
        return super().__call__(batch._replace(options=options, last_options=None))


@dataclass
class OptionObjective(Objective):
    """Our form of the objective. :mod:`sb3_options.vmoc.paper` overrides the parts where the paper differs."""

    delayed = True

    controller: OptionController
    target_entropy: float | str
    target_option_entropy: float | str
    target_switch_rate: float

    def __call__(self, batch: Transitions) -> Loss:
        controller = self.controller
        in_rewards = self.coefficients()
        coefficients = Coefficients(*(th.stack(list(in_rewards)) / controller.value_unit()).unbind())
        # The option policy is trained at the states and at the next states.
        option_log_probs = log_softmax(controller.option_logits(th.cat([batch.actor_features, batch.next_actor_features])))
        assert batch.previous_options is not None
        choice = of_option(option_log_probs.detach()[: len(batch.rewards)], batch.previous_options)

        options, n_probes = self.draw_options(batch, choice)
        actions = self.draw_actions(batch, options)
        action_log_probs = actions.policies.log_prob(actions.draw.sample[:, None])

        option_values = controller.option_values(batch.features)
        with th.no_grad():
            targets, judged_log_probs = self.option_targets(batch, actions, action_log_probs, coefficients)
            targets = self.add_regularizer(targets, judged_log_probs + choice, options, coefficients)
        option_critic_loss = twin_loss(pick(option_values, options), targets)

        distinctness = losses.option_log_posterior(action_log_probs, options)
        terms = th.stack([actions.soft_values, distinctness, actions.draw.entropy, actions.entropy_surplus])
        soft_value, distinctness, entropy, entropy_surplus = terms[:, n_probes:].mean(1).unbind()
        actor_loss = -soft_value - self.distinctness_weight(coefficients) * distinctness

        with th.no_grad():
            next_values = self.merge_twins(controller.option_values(batch.next_features, target=True))
            both_values = th.cat([self.merge_twins(option_values), next_values])
        option_actor = self.option_actor_loss(batch, option_log_probs, choice, both_values, coefficients)
        tuning = controller.temperature.loss(entropy_surplus) + self.tuning_loss(option_actor.metrics["option_entropy"])
        return Loss(
            option_critic_loss + actor_loss + option_actor.value + tuning,
            {
                "option_critic_loss": option_critic_loss,
                "actor_loss": actor_loss,
                "entropy": entropy,
                "action_information": distinctness.detach() + math.log(controller.n_options),
                **option_actor.metrics,
                **in_rewards._asdict(),
            },
        )

    def critic_objective(self) -> Objective:
        """What trains the action critic."""
        return (PolicyEvaluation if self.controller.is_categorical else EvaluationOfAnyOption)(self.controller)

    def coefficients(self) -> Coefficients:
        """In units of reward."""
        controller, scale = self.controller, self.controller.reward_scale()
        values = Coefficients(**{name: coefficient(scale) for name, coefficient in controller.coefficients().items()})
        if not controller.switch_weight.tuned:
            return values
        # Tuning alone lags behind the switch rate and swings around the target. A share of the present error damps it.
        excess = (controller.switch_rate / self.target_switch_rate - 1).clamp(max=1.0)
        return values._replace(switch_cost=values.switch_cost * (_DAMPING * excess).exp())

    @staticmethod
    def merge_twins(option_values: Tensor) -> Tensor:
        """The option critic's twins learn the lowest action critic already. A second minimum would be a cost of living."""
        return option_values.mean(0)

    def draw_options(self, batch: Transitions, choice: Tensor) -> tuple[Tensor, int]:
        """An option per row, and how many rows at the front got a random one. The action policy learns from the rest."""
        n_probes = int(_PROBE_RATE * len(choice)) if self.controller.n_options > 1 else 0
        return choose(F.pad(choice[n_probes:], (0, 0, n_probes, 0))), n_probes

    def draw_actions(self, batch: Transitions, options: Tensor) -> Actions:
        controller, head, masks = self.controller, self.controller.head, batch.action_masks
        outputs = controller.action_outputs(batch.actor_features)
        policy = head.distribution(of_option(outputs, options), masks)
        policies = head.distribution(outputs, None if masks is None else masks[:, None])
        draw = policy.draw()
        if isinstance(policy, Categorical):
            # One pass values every option's actions, so each learns from every row. Outside its territory, an option would
            # otherwise learn only to differ from the others, and could repeat a wrong action for ever.
            values, lowest = controller.soft_values(batch.features, None, policies, draw)
            values, lowest = values.sum(1), pick(lowest, options)
        else:
            values, lowest = controller.soft_values(batch.features, options, policy, draw)
        surplus = policy.entropy_surplus(draw.entropy.detach(), self.target_entropy)
        return Actions(options, policies, draw, values, lowest, surplus)

    def option_targets(
        self, batch: Transitions, actions: Actions, action_log_probs: Tensor, coefficients: Coefficients
    ) -> tuple[Tensor, Tensor]:
        """The option critic's target (Eq. 8), and each option's log-probability of the action that it rests on."""
        return actions.lowest_soft_values, action_log_probs

    def add_regularizer(self, targets: Tensor, joint_log_probs: Tensor, options: Tensor, coefficients: Coefficients) -> Tensor:
        """The mutual information acts on the two policies directly, and stays out of the values."""
        return targets

    def distinctness_weight(self, coefficients: Coefficients) -> Tensor | float:
        """What the action policy is paid for each nat of I(option; action | state)."""
        return th.minimum(coefficients.mi_coef, coefficients.ent_coef * self.controller.head.largest_distinctness)

    def option_actor_loss(
        self, batch: Transitions, option_log_probs: Tensor, choice: Tensor, values: Tensor, coefficients: Coefficients
    ) -> Loss:
        """The cross-entropy to the best option policy, given the options' values at the states and then the next states.

        It has the same optimum as the paper's expected value, but its gradient does not vanish for an unlikely option.
        """
        controller, log_probs = self.controller, option_log_probs.detach()
        probs = log_probs.exp()
        # A state follows the replayed option, and a next state follows what the option policy chooses now. Only the
        # latter tells the current policy which of its own choices last.
        one_hot = th.eye(controller.n_options + 1, device=choice.device)
        weights = th.cat([one_hot[batch.previous_options], F.pad(choice.exp(), (0, 1))])
        entropy = losses.cross_entropy(log_probs, probs, weights)

        values, weights = self.add_territories(values, weights, log_probs[:, -1], one_hot[-1], coefficients)
        costs = losses.switch_costs(controller.n_options, coefficients.switch_cost)
        best = losses.best_option_policy(values, coefficients.option_ent_coef, costs)
        loss, information = losses.cross_entropy(option_log_probs, best, weights), losses.state_information(probs[:, -1])
        return Loss(loss, {"option_actor_loss": loss, "option_entropy": entropy, "mutual_information": information})

    def add_territories(
        self, values: Tensor, weights: Tensor, first_choice: Tensor, first_step: Tensor, coefficients: Coefficients
    ) -> tuple[Tensor, Tensor]:
        """Pay each option for being in its territory, and train the first-step choice that defines the territories."""
        bonus = losses.information_bonus(first_choice, count_recent(len(values) // 2), self.controller.usage)
        return th.addcmul(values, coefficients.mi_coef, bonus), th.lerp(weights, first_step, _FIRST_STEP_WEIGHT)

    def tuning_loss(self, option_entropy: Tensor) -> Tensor | float:
        """Each tuned coefficient of the options falls while what it encourages is above its target."""
        controller, target = self.controller, self.target_option_entropy
        if controller.n_options == 1:
            return 0.0
        largest_entropy = math.log(controller.n_options)
        target = _OPTION_ENTROPY * largest_entropy if isinstance(target, str) else target
        usage_entropy = -th.dot(controller.usage, controller.usage.log())
        return (
            controller.option_temperature.loss(option_entropy - target)
            + controller.information_weight.loss(usage_entropy - _USAGE_ENTROPY * largest_entropy)
            + controller.switch_weight.loss(self.target_switch_rate - controller.switch_rate)
        )
