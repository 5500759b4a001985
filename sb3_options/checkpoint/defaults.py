"""Letting a run outlive an upgrade: it keeps the defaults and the network sizes that it began with."""

import inspect
from typing import Any

from sb3_options.checkpoint.fingerprint import describe_setting
from sb3_options.common import settings
from sb3_options.common.algorithm import Algorithm
from sb3_options.common.off_policy import ReplayAlgorithm


def current_defaults(algorithm: type, automatic: dict[str, Any] | None = None) -> dict[str, Any]:
    """This release's defaults, as plain values. An algorithm that declares no settings, such as SB3's, has none."""
    # A baseline lists the defaults that differ from those in its base's constructor.
    own = getattr(getattr(algorithm, "definition", None), "defaults", {})
    own = own | {
        name: value for name, value in (automatic or {}).items() if settings.declared(algorithm)[name].default == "auto"
    }
    return {
        name: describe_setting(name, setting.rule(name, own.get(name, setting.default)))
        for name, setting in settings.declared(algorithm).items()
        if settings.INCIDENTAL not in setting.traits and setting.default is not inspect.Parameter.empty
    }


def defaults_of(model: Any) -> dict[str, Any]:
    """The same, for this model's spaces."""
    return current_defaults(type(model), model.automatic_settings() if isinstance(model, Algorithm) else None)


def _is_valid(setting: settings.Setting, name: str, value: Any) -> bool:
    try:
        setting.rule(name, value)
    except ValueError:
        return False
    return True


def to_keep(model: Algorithm, saved_settings: dict[str, Any], saved_defaults: dict[str, Any]) -> dict[str, Any]:
    """The earlier defaults that the run had, for the settings that the user leaves at a default that has since changed."""
    kept, declared = {}, settings.declared(type(model))
    for name, default in defaults_of(model).items():
        earlier = saved_defaults.get(name, default)
        if earlier == default or describe_setting(name, getattr(model, name)) != default:
            continue
        # A buffer holds a whole number of rows for each env.
        had = max(earlier // model.n_envs, 1) * model.n_envs if name == "buffer_size" else earlier
        # An object, such as a schedule, cannot be remade from its description.
        if saved_settings.get(name) == had and _is_valid(declared[name], name, earlier):
            kept[name] = earlier
    return kept


def rebuild(model: Algorithm, kept: dict[str, Any], state: dict[str, Any]) -> None:
    """Make the model's policy and buffer anew, with the ``kept`` defaults and a checkpoint's layout, if either differs."""
    if not kept and model.policy_layout | state["layout"] == model.policy_layout:
        return
    frozen = {name for name, parameter in model.policy.named_parameters() if not parameter.requires_grad}
    size = {}
    if isinstance(model, ReplayAlgorithm):
        # The checkpoint has the steps. A buffer that was loaded may have had another size than the setting.
        model.replay_buffer.reset()
        size = {"buffer_size": state["settings"]["buffer_size"]}
    model.rebuild(size | kept, state["layout"])
    for name, parameter in model.policy.named_parameters():
        if name in frozen:
            parameter.requires_grad_(False)
    if isinstance(model, ReplayAlgorithm):
        model.reserve_buffer(state["settings"]["total_timesteps"])
