"""Putting a controller's objectives together, and the objective of a flat agent."""

from dataclasses import dataclass, replace

from sb3_options.networks.option_controller import CategoricalOptionController, OptionController
from sb3_options.objectives.base import Loss, Objective, Transitions
from sb3_options.vmoc.backups import CategoricalBackup, OptionValueBackup
from sb3_options.vmoc.objective import OptionObjective


@dataclass
class SingleOptionObjective(Objective):
    """SAC's objective for the action policy. A categorical critic needs no option critic beside it."""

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


def entropy_target(controller: OptionController, setting: float | str) -> float | str:
    return controller.entropy_target(setting) if isinstance(controller, CategoricalOptionController) else setting


def with_backup(objective: OptionObjective, policy_delay: int) -> list[Objective]:
    """An objective for the policies, and the backup that goes with its controller's critic."""
    if isinstance(objective.controller, CategoricalOptionController):
        return [CategoricalBackup(objective.controller), objective]
    backup = OptionValueBackup(objective.controller, objective.merge_twins)
    return [replace(objective, backup=backup)] if policy_delay == 1 else [backup, objective]


def single_option_objectives(controller: OptionController, target_entropy: float | str, policy_delay: int) -> list[Objective]:
    if isinstance(controller, CategoricalOptionController):
        return [CategoricalBackup(controller), SingleOptionObjective(controller, entropy_target(controller, target_entropy))]
    return with_backup(OptionObjective(controller, target_entropy, "auto", 1.0), policy_delay)
