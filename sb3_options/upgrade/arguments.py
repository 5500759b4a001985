"""What an older model or policy does not say, and must be given in order to be built as it was."""

import re
from typing import Any

from sb3_options.support.normalizers import were_normalized

#: Settings that format 1 lacked, with the values that give its behaviour, by algorithm.
_ADDED_SETTINGS: dict[str, dict[str, Any]] = {"SVQN": {"prediction_coef": 0.0}}
#: The same for the arguments of policies, by the module that defines them.
_ADDED_POLICY_ARGUMENTS: dict[str, dict[str, Any]] = {
    "sb3_options.vmoc.policies": {"critic_type": "scalar", "option_type": "territories"},
    "sb3_options.svqn.recurrent_policy": {"critic_type": "scalar"},
}


def added_settings(algorithm_name: str, version: int) -> dict[str, Any]:
    return dict(_ADDED_SETTINGS.get(algorithm_name, {})) if version == 1 else {}


def added_policy_arguments(policy_class: type, version: int, weights: dict[str, Any]) -> dict[str, Any]:
    """They give way to what was stored."""
    modules = [base.__module__ for base in policy_class.__mro__]
    added = {
        name: value for module in modules if version == 1 for name, value in _ADDED_POLICY_ARGUMENTS.get(module, {}).items()
    }
    if version > 2:
        return added
    names = list(weights)
    if any(".cnn." in name for name in names):
        added["image_encoder"] = "nature"
    if "sb3_options.svqn.recurrent_policy" in modules:
        added |= {"echo": False, "use_novelty": False, "center_grids": False}
        if len(weights.get("controller.critic.output.bias", weights.get("critic.output.bias", ()))) == 2:
            added["n_critics"] = 2
        if not any(".changes." in name for name in names):
            added["use_changes"] = False
    if "sb3_options.vmoc.policies" in modules:
        added |= {"predict_with_target": False, "use_novelty": False}
        if "chooser.is_active" in names:
            added["task_options"] = 1
    return added


def changed_policy_arguments(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """What stands for stored values whose meaning has changed. ``echo`` only set a GRU's first weights."""
    changed = {"echo": False} if stored.get("echo") else {}
    return {} if version > 2 else changed | ({"predictor_size": 128} if stored.get("predictor_size") == 0 else {})


def inferred_layout(settings: dict[str, Any], weights: dict[str, Any]) -> dict[str, Any]:
    """What format 2 inferred from other arguments, and left out of the layout of a user's own policy class."""
    given, names = settings.get("policy_kwargs") or {}, list(weights)
    layout: dict[str, Any] = {}
    if (
        given.get("layer_norm") is False or settings.get("balance_losses") is False
    ) and "controller.largest_return" not in names:
        layout["critic_type"] = "scalar"
    if settings.get("n_options", 1) > 1 and "controller.switch_weight.log_value" in names and "chooser.is_active" not in names:
        layout["option_type"] = "territories"
    first_layer = weights.get("controller.actor.trunk.0.weight", weights.get("actor.trunk.0.weight", ()))
    # VMOC's scalar critic had larger default sizes.
    if len(first_layer) == 256 and "controller.largest_return" not in names:
        sizes = {"pi": [256, 256], "qf": [256, 256]}
        if isinstance(net_arch := given.get("net_arch") or {}, dict):
            layout["net_arch"] = sizes | net_arch
    return layout


def vec_normalize_statistics(weights: dict[str, Any], shown: Any = None, raw: Any = None) -> dict[str, Any] | None:
    """Formats 1 and 2 lack them. Return none of them, or ``None`` if the policy seems to have been trained under some.

    :param shown: A model's last observation, and ``raw`` the same before any normalisation.
    """
    if were_normalized(shown, raw):
        return None
    # Under a VecNormalize, a policy's own statistics stand still while it learns.
    counts = [value for name, value in weights.items() if re.match(r"(encoder\.)?preprocessor.*center\.count", name)]
    has_learnt = any(weights.get(f"{part}reward_scale.square.count", 0) for part in ("", "controller."))
    return None if counts and has_learnt and not any(counts) else {}
