"""Weights and optimiser states of older formats, under today's names and with today's entries."""

import re
from typing import Any

import torch as th
from torch import Tensor

#: The networks and coefficients that format 2 built for a single option too, and did not use to act.
_IDLE = re.compile(
    r"(controller|skills\.learner)\.(option_(actor|critic|critic_target|temperature)|(information|switch)_weight)\."
)
#: The second prior and the decoders that SVQN had beside its predictor. They took no part in acting.
_SECOND_MODEL = re.compile(r"(belief\.)?model\.(prior|prior_decoder|decoders)\.")


def _renamed(name: str, version: int, policy: Any) -> str:
    name = re.sub(r"\baction_critic(_target)?\.", r"critic\1.", name)
    name = re.sub(r"^(belief\.)?model\.posterior\.network\.0\.", "belief.posterior.", name)
    # Format 1 had every network directly in the policy.
    part = policy.part_holding(name.partition(".")[0]) if version == 1 else None
    return name if part is None else f"{part}.{name}"


def upgrade_weights(stored: dict[str, Tensor], version: int, policy: Any) -> dict[str, Tensor]:
    """A state of format 1 or 2, for a policy that was built with its layout. With it, the policy acts as it did."""
    wanted = policy.state_dict()
    weights = {_renamed(name, version, policy): value for name, value in stored.items()}
    # Format 1 stored an exploration rate for actors too.
    weights = {
        name: value
        for name, value in weights.items()
        if name in wanted or not (_IDLE.match(name) or _SECOND_MODEL.match(name) or name == "exploration_rate")
    }
    # What a predictor lacks, or decoded in another form, starts afresh.
    weights = {
        name: value
        for name, value in weights.items()
        if not name.startswith("predictor.") or (name in wanted and wanted[name].shape == value.shape)
    }
    for name, fresh in wanted.items():
        if name.endswith(".bound") and name in weights:
            weights[name] = weights[name].expand_as(fresh)
        elif name not in weights and not re.search(r"(^|\.)average\.", name):
            weights |= _added_entry(name, fresh, weights)
    for prefix, average in policy.named_modules():
        if average in policy.upkeep.averages:
            weights = _average(prefix, average, weights, policy) | weights
    return weights


def _added_entry(name: str, fresh: Tensor, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The value that changes nothing, for a buffer that came later. Loading reports any other missing entry."""
    if name.startswith("predictor."):
        return {name: fresh}
    if name.endswith(".gains"):
        return {name: th.ones_like(fresh)}
    if name.endswith((".shrinking", ".surplus_gap")):
        return {name: th.zeros_like(fresh)}
    if ".fourth_moment." in name:
        # It starts as a Gaussian's, so that the inputs change gradually.
        value = weights[name.replace("fourth_moment", "variance")]
        return {name: (3 * value.square()).nan_to_num() if name.endswith("mean") else value}
    return {}


def _average(prefix: str, average: Any, weights: dict[str, Tensor], policy: Any) -> dict[str, Tensor]:
    """An average that holds the weights that used to act: the latest or, with ``predict_with_target``, the target's."""
    acts_on_target, owner = policy.predict_with_target is True, prefix.removesuffix("average")
    entries = {f"{prefix}.count": th.tensor(1000.0 * acts_on_target), f"{prefix}.checksum": th.tensor(-1.0)}
    for key in average.state_dict().keys() - {"count", "checksum"}:
        name = key.partition(".")[0]
        source = owner + average.paths[name] + "_target" * (acts_on_target and name == "critic") + key.removeprefix(name)
        entries[f"{prefix}.{key}"] = weights[source]
    return entries


def _fits(state: dict[str, Any], parameter: Tensor) -> bool:
    return all(value.shape == parameter.shape for value in state.values() if th.is_tensor(value) and value.dim())


def upgrade_optimizer(stored: dict[str, Any], weight_names: list[str], version: int, policy: Any) -> dict[str, Any]:
    """An optimiser's state of format 1 or 2, in the order of today's parameter groups."""
    moments: dict[int, Any] = {}
    groups: list[dict[str, Any]] = []
    for saved, group in zip(stored["param_groups"], policy.optimizer.state_dict()["param_groups"], strict=True):
        places = dict(zip(group["param_names"], group["params"], strict=True))
        names = saved.get("param_names")
        if names is None:
            # Format 1 went by the order of its weights, and left out those that were frozen when the policy was built.
            frozen = {name for name, parameter in policy.named_parameters() if not parameter.requires_grad}
            names = [
                name
                for name in weight_names
                if _renamed(name, version, policy) in places or (_SECOND_MODEL.match(name) and not groups)
            ]
            if len(names) != len(saved["params"]):
                names = [name for name in names if _renamed(name, version, policy) not in frozen]
        if len(names) != len(saved["params"]):
            raise ValueError("The saved optimiser has other parameters than this policy. Use the policy_kwargs of the save.")
        pairs = zip((_renamed(name, version, policy) for name in names), saved["params"], strict=True)
        kept = {name: stored["state"][old] for name, old in pairs if name in places and old in stored["state"]}
        moments |= {places[name]: state for name, state in kept.items() if _fits(state, policy.get_parameter(name))}
        groups.append(saved | {"params": group["params"], "param_names": group["param_names"]})
    return {"state": moments, "param_groups": groups}


def upgrade_parameters(stored: dict[str, Any], version: int, policy: Any) -> dict[str, Any]:
    """The same for what a model's ``get_parameters`` gave."""
    optimizer = upgrade_optimizer(stored["policy.optimizer"], list(stored["policy"]), version, policy)
    return stored | {"policy": upgrade_weights(stored["policy"], version, policy), "policy.optimizer": optimizer}
