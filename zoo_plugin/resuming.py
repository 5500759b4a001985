"""``ResumableCheckpoint`` in a zoo YAML: the same command goes back to its run's folder instead of opening the next."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml

from sb3_options import ResumableCheckpoint
from sb3_options.checkpoint import store
from sb3_options.checkpoint.lock import FolderLock
from sb3_options.support.files import atomic_write, check_version
from zoo_plugin.blocks import entries
from zoo_plugin.config import FOLDER, read_record

#: Kept in the checkpoint's folder: the command, the seed and the folder of the run that it belongs to.
_RECORD = "zoo_run.json"
_RECORD_VERSION = 1


def _is_checkpoint(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("sb3_options.") and name.endswith(ResumableCheckpoint.__name__)


def checkpoint_arguments(callbacks: Any) -> dict[str, Any] | None:
    """The arguments of the ``ResumableCheckpoint`` among a block's callbacks, if there is one."""
    return next((arguments or {} for name, arguments in entries(callbacks) if _is_checkpoint(name)), None)


def take_checkpoint(hyperparams: dict[str, Any]) -> dict[str, Any]:
    """Remove a block's ``ResumableCheckpoint``, and return its arguments."""
    arguments = checkpoint_arguments(hyperparams.get("callback"))
    if arguments is not None:
        if "path" in arguments:
            raise ValueError("A sweep gives each run's checkpoint its own folder. Remove 'path' from the YAML.")
        others = [entry for entry in entries(hyperparams["callback"]) if not _is_checkpoint(entry[0])]
        hyperparams["callback"] = [{name: own} if own else name for name, own in others]
    return arguments or {}


def _with_path(callbacks: Any, path: Path) -> list[Any]:
    return [
        {name: {**(arguments or {}), "path": str(path)}} if _is_checkpoint(name) else {name: arguments} if arguments else name
        for name, arguments in entries(callbacks)
    ]


def _read_run(folder: Path) -> dict[str, Any] | None:
    if not (folder / _RECORD).is_file():
        return None
    record = json.loads((folder / _RECORD).read_text())
    check_version("run record", record.get("version"), _RECORD_VERSION, folder / _RECORD)
    return record


def _unfinished_run(manager: Any) -> Path | None:
    """The checkpoint folder of a run of this very command that has neither finished nor a process of its own."""
    for folder in sorted(Path(manager.log_path).glob(f"{manager.env_name}_*/checkpoint")):
        record = _read_run(folder)
        if record is None or record["command"] != sys.argv[1:] or FolderLock.is_held(folder):
            continue
        # The zoo saves its model last, so a run that was killed just before that still counts as unfinished.
        if not (store.is_finished(folder) and (folder.parent / f"{manager.env_name}.zip").exists()):
            return folder
    return None


def _claim_folder(folder: Path) -> Path:
    """A numbered folder, or a later one if another run has taken that."""
    while True:
        try:
            folder.mkdir(parents=True)
            return folder
        except FileExistsError:
            stem, _, number = folder.name.rpartition("_")
            folder = folder.with_name(f"{stem}_{int(number) + 1}")


def keep_first_block(manager: Any, hyperparams: dict[str, Any]) -> None:
    """Give a run that resumes the settings that it began with, if they came from a shipped block that an upgrade has changed.

    The caller has checked that the command is the same. Changes to a user's own file are left to the checkpoint to refuse.
    """
    record = Path(manager.params_path, "config.yml")
    if Path(manager.config).parent != FOLDER or not record.exists():
        return
    try:
        first = read_record(record)
    except yaml.YAMLError:
        # The zoo cannot read back all that it writes, such as a lambda from -params.
        return
    given = {"callback", *(manager.custom_hyperparams or ()), *["n_timesteps"] * (manager.n_timesteps > 0)}
    changed = sorted(key for key in {*first, *hyperparams} - given if first.get(key, ...) != hyperparams.get(key, ...))
    for key in changed:
        if key in first:
            hyperparams[key] = first[key]
        else:
            del hyperparams[key]
    if changed:
        print(f"The shipped settings have changed since this run began. It keeps its own {', '.join(changed)}.")


def prepare_run(manager: Any, hyperparams: dict[str, Any]) -> None:
    """Point the manager and the block's ``ResumableCheckpoint``, if it has one, at their folders."""
    arguments = checkpoint_arguments(hyperparams.get("callback"))
    if arguments is None or getattr(manager, "has_own_folder", False):
        return
    if manager.optimize_hyperparameters:
        # Every study numbers its trials from 0, so two of them cannot share a folder.
        study = _claim_folder(Path(arguments["path"]) / "study_1" if "path" in arguments else Path(manager.save_path))
        hyperparams["callback"] = _with_path(hyperparams["callback"], study)
        return
    folder = Path(arguments["path"]) if "path" in arguments else _unfinished_run(manager)
    record = None if folder is None else _read_run(folder)
    if folder is None or record is None:
        run = _claim_folder(Path(manager.save_path))
        folder = folder or run / "checkpoint"
    else:
        run = Path(record["run"]) if "path" in arguments else folder.parent
        # Without --seed the zoo has drawn a new one.
        if not any(word.startswith("--see") for word in sys.argv):
            manager.seed = record["seed"]
    # From here on the zoo overwrites the run's logs, so a second process must be turned away now.
    manager.checkpoint_lock = FolderLock(folder, in_use=lambda: False)
    manager.save_path, manager.params_path = str(run), str(run / manager.env_name)
    if record is None or not store.exists(folder):
        record = {"version": _RECORD_VERSION, "command": sys.argv[1:], "seed": manager.seed, "run": str(run.resolve())}
        with atomic_write(folder / _RECORD) as file:
            file.write(json.dumps(record).encode())
    elif record["command"] == sys.argv[1:]:
        keep_first_block(manager, hyperparams)
    hyperparams["callback"] = _with_path(hyperparams["callback"], folder)


def is_resuming(manager: Any) -> bool:
    arguments = checkpoint_arguments(manager.specified_callbacks)
    return arguments is not None and store.exists(Path(arguments["path"])) and Path(manager.params_path, "config.yml").exists()


def prepare_trial(manager: Any, number: int) -> None:
    """Give an Optuna trial a checkpoint folder of its own."""
    arguments = checkpoint_arguments(manager.specified_callbacks)
    assert arguments is not None
    manager.specified_callbacks = _with_path(manager.specified_callbacks, Path(arguments["path"]) / f"trial_{number}")
