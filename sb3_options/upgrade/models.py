"""Saved models of older formats."""

from typing import Any

from stable_baselines3.common.save_util import load_from_zip_file

from sb3_options.upgrade import arguments, pickles


def loading_arguments(
    source: Any, saved: dict[str, Any], custom_objects: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The ``custom_objects`` and the settings with which SB3's ``load`` builds a model of format 1 or 2 as it was.

    :param saved: The file's JSON.
    """
    version, custom_objects = saved["format_version"], pickles.old_objects(saved, custom_objects) | custom_objects
    data: Any
    data, parameters, _ = load_from_zip_file(source, custom_objects=custom_objects, device="cpu")
    weights: Any = parameters["policy"]
    added = arguments.added_policy_arguments(data["policy_class"], version, weights) | arguments.inferred_layout(data, weights)
    layout = {name: value for name, value in added.items() if data["policy_kwargs"].get(name, "auto") == "auto"}
    layout |= data.get("policy_layout", {})
    layout |= arguments.changed_policy_arguments(data["policy_kwargs"] | layout, version)
    statistics = arguments.vec_normalize_statistics(weights, data.get("_last_obs"), data.get("_last_original_obs"))
    attributes = {"policy_layout": layout, "_saved_statistics": statistics}
    return custom_objects, arguments.added_settings(saved["algorithm_name"], version) | attributes
