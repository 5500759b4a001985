"""How a run that a sweep asks for differs from the one that its folder holds."""

import argparse
import io
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from huggingface_sb3 import EnvironmentName
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import StoreDict

from zoo_plugin import config, resuming
from zoo_plugin.run_settings import changed_keys, recorded_block
from zoo_plugin.sweep import arguments
from zoo_plugin.sweep.plan import Run

_TOTAL = "--n-timesteps"


class Changes(NamedTuple):
    #: A phrase for each change that makes it another run.
    phrases: list[str]
    #: Whether the total has been raised, which extends the run.
    has_larger_total: bool


class _BlockReader(ExperimentManager):
    """The zoo's manager, used only to read a block. It opens no folder."""

    def locate_run(self, hyperparams: dict[str, Any]) -> None:
        return None


def _read_block(run: Run) -> dict[str, Any]:
    """The block as the run's worker would record it."""
    parser = argparse.ArgumentParser(add_help=False)
    for flag in ("--hyperparams", "--env-kwargs"):
        parser.add_argument(flag, nargs="+", action=StoreDict)
    for flag in ("--storage", "--study-name"):
        parser.add_argument(flag)
    parser.add_argument("--conf-file", dest="config")
    parser.add_argument("--trial-id", type=int)
    parser.add_argument(_TOTAL, type=int, default=0)
    given = parser.parse_known_args(arguments.words(run.arguments))[0]
    with redirect_stdout(io.StringIO()):
        return _BlockReader(given, run.algo, run.env, "", **vars(given)).read_hyperparameters()[1]


def _own_file(run: Run) -> str | None:
    """The user's file of settings. Shipped ones may change with an upgrade, and then a run keeps what it began with."""
    name = "".join(run.arguments.get("--conf-file", []))
    is_file = name.lower().endswith((".yml", ".yaml", ".py"))
    return name if is_file and Path(config.named_config(name)).parent != config.FOLDER else None


def _comparable(block: dict[str, Any]) -> dict[str, Any]:
    """The block without its total and its checkpoint, neither of which makes it another run."""
    others = {key: value for key, value in block.items() if key != "n_timesteps"}
    return others | {"callback": resuming.with_checkpoint(block.get("callback"), None)}


class Comparer:
    """Compares runs with their folders. A block is read once for all seeds."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[str, ...], dict[str, Any]] = {}

    def _blocks_of(self, run: Run, folder: Path) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The recorded block and the present one, if both can be had."""
        key = (run.algo, run.env, *arguments.words(run.arguments))
        # A block may name classes from the working folder, which is on a worker's path.
        sys.path.insert(0, "")
        try:
            if (recorded := recorded_block(folder / EnvironmentName(run.env))) is None:
                return None
            if key not in self._blocks:
                self._blocks[key] = _read_block(run)
        except yaml.YAMLError as error:
            raise ValueError(f"{_own_file(run)} is not valid YAML: {error}") from error
        finally:
            sys.path.remove("")
        return recorded, self._blocks[key]

    def changes(self, old: Run, new: Run, folder: Path) -> Changes:
        old_arguments, has_larger_total = dict(old.arguments), False
        if new.trials is None and _TOTAL in new.arguments and new.arguments[_TOTAL] != old_arguments.get(_TOTAL):
            recorded_total = (recorded_block(folder / EnvironmentName(new.env)) or {}).get("n_timesteps", "inf")
            if int(new.arguments[_TOTAL][0]) > float(old_arguments.get(_TOTAL, [recorded_total])[0]):
                old_arguments[_TOTAL], has_larger_total = new.arguments[_TOTAL], True
        phrases, file = arguments.differences(old_arguments, new.arguments), _own_file(new)
        if phrases or file is None or (blocks := self._blocks_of(new, folder)) is None:
            return Changes(phrases, has_larger_total)

        recorded, present = blocks
        keys = changed_keys(_comparable(recorded), _comparable(present))
        if _TOTAL not in new.arguments:
            added_steps = float(present.get("n_timesteps", 0)) - float(recorded["n_timesteps"])
            has_larger_total = added_steps > 0 and new.trials is None
            if added_steps and not has_larger_total:
                keys.append("n_timesteps")
        phrases = [f"{key} in {file} was {recorded.get(key, 'absent')} and is {present.get(key, 'absent')}" for key in keys]
        return Changes(phrases, has_larger_total)
