"""Comparing a block of settings with the one that a run began with, which the zoo keeps in the run's ``config.yml``."""

from pathlib import Path
from typing import Any

import yaml

from zoo_plugin.config import read_record

#: The zoo and SB3 add these keys to a block's mappings, such as ``normalize`` and ``policy_kwargs``, before it is recorded.
_ADDED_KEYS = ("gamma", "use_sde", "n_critics", "optimizer_class", "optimizer_kwargs", "normalized_image")


def recorded_block(folder: Path) -> dict[str, Any] | None:
    """The block in a run's folder of records, if there is one that can be read."""
    try:
        block = read_record(folder / "config.yml")
    except (FileNotFoundError, yaml.YAMLError):
        # The zoo cannot read back all that it writes, such as a lambda from -params.
        return None
    return block if isinstance(block, dict) else None


def _is_same(recorded: Any, current: Any) -> bool:
    if isinstance(recorded, dict) and isinstance(current, dict):
        keys = current.keys() | (recorded.keys() - set(_ADDED_KEYS))
        return all(_is_same(recorded.get(key), current.get(key)) for key in keys)
    # A block written in Python may hold objects that equal only themselves.
    return yaml.dump(recorded) == yaml.dump(current) or (isinstance(current, int | float) and recorded == current)


def changed_keys(recorded: dict[str, Any], current: dict[str, Any]) -> list[str]:
    return sorted(
        key
        for key in {*recorded, *current}
        if key not in recorded or key not in current or not _is_same(recorded[key], current[key])
    )
