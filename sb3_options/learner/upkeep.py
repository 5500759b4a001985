"""What a policy's networks need besides gradients: an optimiser, moving targets and averages, bounds and the mode."""

from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import Tensor, nn

from sb3_options.learner.averaging import AveragedWeights
from sb3_options.networks.coefficient import Coefficient

#: Torch's and SB3's modules that act alike in training and evaluation. Ours do too.
_MODE_FREE = (nn.Linear, nn.LayerNorm, nn.ReLU, nn.Tanh, nn.Sequential, nn.ModuleList, nn.Flatten, FlattenExtractor)


def _target_pairs(policy: nn.Module) -> list[tuple[nn.Module, nn.Module]]:
    """Each network that has a copy beside it named ``<name>_target``, and that copy."""
    modules = dict(policy.named_modules(remove_duplicate=False))
    return [(module, modules[f"{name}_target"]) for name, module in modules.items() if f"{name}_target" in modules]


def _parameter_pairs(online: nn.Module, target: nn.Module) -> list[tuple[Tensor, Tensor]]:
    return list(zip(online.parameters(), target.parameters(), strict=True))


def _copies(policy: nn.Module) -> list[nn.Module]:
    """The modules that follow others instead of learning."""
    averages = [module for module in policy.modules() if isinstance(module, AveragedWeights)]
    return [*averages, *(target for _, target in _target_pairs(policy))]


def make_optimizer(
    policy: nn.Module, optimizer_class: type, options: dict[str, Any], learning_rate: float
) -> th.optim.Optimizer:
    """One optimiser for the networks and the tuned coefficients. It includes frozen parameters, which may be thawed later."""
    of_copies = {parameter for copy in _copies(policy) for parameter in copy.parameters()}
    tuned = {module.log_value for module in policy.modules() if isinstance(module, Coefficient)}
    named = {name: parameter for name, parameter in policy.named_parameters() if parameter not in of_copies}
    names = [[name for name in named if (named[name] in tuned) == in_second] for in_second in (False, True)]
    networks, coefficients = ([(name, named[name]) for name in group] for group in names)
    if optimizer_class in (th.optim.Adam, th.optim.AdamW) and not options.get("foreach"):
        options = {"fused": True} | options
    groups: list[dict[str, Any]] = [{"params": networks}, {"params": coefficients, "weight_decay": 0.0}]
    return optimizer_class(groups if coefficients else groups[:1], lr=learning_rate, **options)


class Upkeep:
    """Lists, made once, of the modules that need attention at every step. Walking all modules each time is slow."""

    def __init__(self, policy: Any) -> None:
        self.network_parameters: list[Tensor] = policy.optimizer.param_groups[0]["params"]
        self.averages = [module for module in policy.modules() if isinstance(module, AveragedWeights)]
        self._controller = policy.controller
        self._coefficients = [module for module in policy.modules() if isinstance(module, Coefficient)]
        self._pairs = _target_pairs(policy)
        kept = [part for module in policy.modules() if getattr(module, "keeps_unit_rows", False) for part in module.modules()]
        self._unit_rows = [weight for module in kept for weight in getattr(module, "unit_rows", list)()]
        #: For each part of the policy that has target networks: its parameters, and the pairs of an online and a target one.
        self._followed = []
        for part in policy.children():
            inside = set(part.modules())
            if pairs := [
                pair for online, target in self._pairs if online in inside for pair in _parameter_pairs(online, target)
            ]:
                self._followed.append((list(part.parameters()), pairs))
        in_copies = {module for copy in _copies(policy) for module in copy.modules()}
        self._with_buffers = [pair for pair in self._pairs if list(pair[0].buffers())]
        self._mode_dependent = [
            module
            for module in policy.modules()
            if not (module is policy or module in in_copies or type(module) in _MODE_FREE)
            and not type(module).__module__.startswith("sb3_options.")
        ]
        #: Modules that stay in evaluation mode, in which layers such as BatchNorm stop changing.
        self.frozen: set[nn.Module] = set()

    def set_training_mode(self, mode: bool) -> None:
        for module in self._mode_dependent:
            module.train(mode and module not in self.frozen)

    def begin_training(self) -> None:
        for average in self.averages:
            average.begin_training()

    def check_averages(self) -> None:
        for average in self.averages:
            average.check()

    def after_step(self, with_averages: bool = True) -> None:
        """Keep normalised layers' weights at unit norm and tuned coefficients within their bounds, and move the averages."""
        for weight in self._unit_rows:
            if weight.grad is not None:
                weight.data.div_(th.linalg.vector_norm(weight.data, dim=-1, keepdim=True))
        for coefficient in self._coefficients:
            coefficient.project(self._controller.reward_scale)
        for average in self.averages if with_averages else ():
            average.take_in()

    @th.no_grad()
    def update_targets(self, tau: float, only_learnt: bool = False) -> None:
        """Move the target networks a fraction ``tau`` of the way. Buffers, such as BatchNorm's, are copied.

        :param only_learnt: Leave out the parts of the policy that the last step did not train.
        """
        for parameters, pairs in self._followed:
            if not only_learnt or any(parameter.grad is not None for parameter in parameters):
                for online, target in pairs:
                    target.lerp_(online, tau)
        for network, copy in self._with_buffers:
            for source, copied in zip(network.buffers(), copy.buffers(), strict=True):
                copied.copy_(source)
