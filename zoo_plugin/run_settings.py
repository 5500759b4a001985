"""Comparing a block of settings with the one that a run began with, which the zoo keeps in the run's ``config.yml``."""

from pathlib import Path
from typing import Any

import yaml

from zoo_plugin import atari
from zoo_plugin.config import PythonObject, as_recorded, read_record

#: The zoo and SB3 add these keys to a block's mappings, such as ``normalize`` and ``policy_kwargs``, before it is recorded.
_ADDED_KEYS = ("gamma", "use_sde", "n_critics", "optimizer_class", "optimizer_kwargs", "normalized_image")


def recorded_block(folder: Path) -> dict[str, Any] | None:
    """The block in a run's folder of records, if there is one that can be read."""
    try:
        block = read_record(folder / "config.yml")
    except (FileNotFoundError, TypeError, ValueError, yaml.YAMLError):
        return None
    return block if isinstance(block, dict) else None


def without_objects(value: Any) -> Any:
    """A recorded value of a YAML block, without the classes that SB3 has added to it and will add again."""
    if not isinstance(value, dict):
        return value
    return {key: item for key, item in value.items() if not isinstance(item, PythonObject)}


def _is_same(recorded: Any, current: Any) -> bool:
    if isinstance(recorded, dict) and isinstance(current, dict):
        keys = current.keys() | (recorded.keys() - set(_ADDED_KEYS))
        return all(_is_same(recorded.get(key), current.get(key)) for key in keys)
    return recorded == current


def changed_keys(recorded: dict[str, Any], current: dict[str, Any]) -> list[str]:
    """The keys in which a block differs from the one that :func:`recorded_block` gave."""
    recorded, current = atari.as_written(recorded), as_recorded(atari.as_written(current))
    return sorted(
        key
        for key in {*recorded, *current}
        if key not in recorded or key not in current or not _is_same(recorded[key], current[key])
    )
