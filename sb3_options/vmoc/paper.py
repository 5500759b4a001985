"""The VMOC paper's objective, read literally. It differs from ours in two ways, which can be had separately."""

from torch import Tensor

from sb3_options.learner.objective import Objective, Transitions
from sb3_options.losses import options as losses
from sb3_options.networks.distributions import pick
from sb3_options.vmoc.backup import OptionValueBackup
from sb3_options.vmoc.objective import Actions, Coefficients, OptionObjective


class ReplayedTarget(OptionObjective):
    """``option_target="replayed"``: the option critic learns the target action critic, at the replayed option and action."""

    @staticmethod
    def merge_twins(option_values: Tensor) -> Tensor:
        return option_values.amin(0)

    def critic_objective(self) -> Objective:
        return super().critic_objective() if self.controller.is_categorical else OptionValueBackup(self.controller)

    def draw_options(self, batch: Transitions, choice: Tensor) -> tuple[Tensor, int]:
        assert batch.options is not None
        return batch.options, 0

    def option_targets(
        self, batch: Transitions, actions: Actions, action_log_probs: Tensor, coefficients: Coefficients
    ) -> tuple[Tensor, Tensor]:
        assert batch.target_features is not None
        head, critic = self.controller.head, self.controller.critic_target
        values = critic.values(head.critic_inputs(batch.target_features(), batch.actions), actions.options)
        log_probs = actions.policies.stored_log_prob(batch.actions[:, None])
        lowest = head.value_of(values, batch.actions).amin(0)
        return lowest - coefficients.ent_coef * pick(log_probs, actions.options), log_probs


class PosteriorRegularizer(OptionObjective):
    """``mi_form="posterior"``: the paper's ``f``, read as log p(option | state, action), is a reward in the option values."""

    def add_regularizer(self, targets: Tensor, joint_log_probs: Tensor, options: Tensor, coefficients: Coefficients) -> Tensor:
        return targets + coefficients.mi_coef * losses.option_log_posterior(joint_log_probs, options)

    def distinctness_weight(self, coefficients: Coefficients) -> float:
        return 0.0

    def add_territories(
        self, values: Tensor, weights: Tensor, first_choice: Tensor, first_step: Tensor, coefficients: Coefficients
    ) -> tuple[Tensor, Tensor]:
        return values, weights


class PaperObjective(ReplayedTarget, PosteriorRegularizer):
    """Both."""


#: By ``mi_form`` and ``option_target``.
OBJECTIVES: dict[tuple[str, str], type[OptionObjective]] = {
    ("information", "fresh"): OptionObjective,
    ("information", "replayed"): ReplayedTarget,
    ("posterior", "fresh"): PosteriorRegularizer,
    ("posterior", "replayed"): PaperObjective,
}
