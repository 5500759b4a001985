"""VMOC's objective where there is one option and a categorical critic, which needs no option critic: that of SAC's actor."""

from dataclasses import dataclass

from sb3_options.networks.option_controller import OptionController
from sb3_options.objectives.base import Loss, Objective, Transitions


@dataclass
class SingleOptionObjective(Objective):
    delayed = True

    controller: OptionController
    target_entropy: float | str

    def __call__(self, batch: Transitions) -> Loss:
        controller, head = self.controller, self.controller.head
        assert batch.options is not None
        ent_coef = controller.temperature(controller.reward_scale())
        policy = head.distribution(controller.action_outputs(batch.actor_features)[:, 0])
        draw = policy.draw()
        values, _ = head.policy_values(controller.action_critic, batch.features, batch.options, policy, draw)
        entropy = draw.entropy.mean()
        loss = -values.mean() - ent_coef / controller.value_unit() * entropy
        tuning = controller.temperature.loss(policy.entropy_surplus(entropy, self.target_entropy))
        return Loss(loss + tuning, {"actor_loss": loss, "entropy": entropy, "ent_coef": ent_coef})
