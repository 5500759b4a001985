"""Bringing what format 1 stored up to the present format. These tables describe a release, so they never change."""

from typing import Any

from torch import nn

#: The format of saved models and policies.
FORMAT_VERSION = 2

#: Settings that format 1 lacked, with the values that give its behaviour, by algorithm.
_ADDED_SETTINGS: dict[str, dict[str, Any]] = {"SVQN": {"prediction_coef": 0.0}}
#: The same for the arguments of policies, by the module that defines them.
_ADDED_POLICY_ARGUMENTS: dict[str, dict[str, Any]] = {
    "sb3_options.vmoc.policies": {"critic_type": "scalar", "option_type": "territories"},
    "sb3_options.recurrent.policy": {"critic_type": "scalar"},
    "sb3_options.svqn.policies": {"predictor_size": 0},
}


def added_settings(algorithm_name: str, version: int) -> dict[str, Any]:
    """What a model of that format does not say, and must be given in order to act as it did."""
    return dict(_ADDED_SETTINGS.get(algorithm_name, {})) if version == 1 else {}


def added_policy_arguments(policy_class: type, version: int) -> dict[str, Any]:
    """The same for a policy. With these, the sizes that it was not given are those of that format too."""
    tables = [_ADDED_POLICY_ARGUMENTS.get(base.__module__, {}) for base in policy_class.__mro__ if version == 1]
    return {name: value for table in tables for name, value in table.items()}


def rename_weights(policy: nn.Module, weights: dict[str, Any], prefix: str, *_: Any) -> None:
    """Format 1 had every network directly in the policy. Each is now in one of its parts, under the same name."""
    for key in list(weights):
        name = key.removeprefix(prefix).partition(".")[0]
        if key.startswith(prefix) and (part := part_holding(policy, name)):
            weights[f"{prefix}{part}.{key.removeprefix(prefix)}"] = weights.pop(key)
    # A controller without discrete actions has no exploration rate, but format 1 stored one.
    if "exploration_rate" not in policy._modules["controller"]._buffers:  # type: ignore[union-attr]
        weights.pop(f"{prefix}exploration_rate", None)


def part_holding(policy: nn.Module, name: str) -> str | None:
    """The policy's part that has a network, parameter or buffer of this name, unless the policy has one itself."""
    for label, part in [(None, policy), *policy._modules.items()]:
        searched = part is not None and label in (None, "encoder", "belief", "controller")
        if searched and any(name in table for table in (part._modules, part._parameters, part._buffers)):  # type: ignore[union-attr]
            return label
    return None


def reorder_optimizer(names: list[list[str]], frozen: set[str], state: dict[str, Any]) -> dict[str, Any] | None:
    """A format 1 optimiser's state, in the order of today's parameter groups; ``None`` for a later one.

    Format 1 listed the options' embeddings first, and left out parameters that were frozen when the policy was built.

    :param names: Each group's parameters.
    :param frozen: Those that were frozen when this policy was built.
    """
    if "param_names" in state["param_groups"][0]:
        return None
    moments: dict[int, Any] = {}
    groups, start = [], 0
    for saved, group in zip(state["param_groups"], names, strict=True):
        old_order = sorted((name for name in group if name not in frozen), key=lambda name: name != "controller.embeddings")
        if len(old_order) != len(saved["params"]):
            raise ValueError("The saved optimiser has other parameters than this policy. Use the policy_kwargs of the save.")
        places = {name: start + index for index, name in enumerate(group)}
        pairs = zip(old_order, saved["params"], strict=True)
        moments |= {places[name]: state["state"][number] for name, number in pairs if number in state["state"]}
        groups.append(saved | {"params": list(places.values()), "param_names": group})
        start += len(group)
    return {"state": moments, "param_groups": groups}
