"""Taking a run of the zoo back to its folder and checkpoint, for the zoo's own command and for a sweep alike."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from sb3_options import ResumableCheckpoint
from sb3_options.checkpoint import store
from sb3_options.checkpoint.lock import FolderLock
from sb3_options.support.files import atomic_write, check_version
from sb3_options.upgrade.checkpoints import inferred_policy_kwargs
from zoo_plugin.blocks import entries, evaluated
from zoo_plugin.config import FOLDER
from zoo_plugin.run_settings import changed_keys, recorded_block, without_objects

#: Kept in the checkpoint's folder: the command, the seed and the folder of the run that it belongs to.
_RECORD = "zoo_run.json"
_RECORD_VERSION = 1


class Location(NamedTuple):
    """Where a run keeps its files."""

    run: Path
    #: ``None`` if the run cannot be saved.
    checkpoint: Path | None
    #: Whether the command is the one that began the run, but for its total.
    same_command: bool = True


def _is_checkpoint(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("sb3_options.") and name.endswith(ResumableCheckpoint.__name__)


def checkpoint_arguments(callbacks: Any) -> dict[str, Any] | None:
    """The arguments of the ``ResumableCheckpoint`` among a block's callbacks, if there is one."""
    return next((arguments or {} for name, arguments in entries(callbacks) if _is_checkpoint(name)), None)


def with_checkpoint(callbacks: Any, arguments: dict[str, Any] | None) -> list[Any]:
    """A block's callbacks, with a ``ResumableCheckpoint`` of these arguments in place of its own, or with none."""
    others = [{name: own} if own else name for name, own in entries(callbacks) if not _is_checkpoint(name)]
    return others if arguments is None else [{"sb3_options.ResumableCheckpoint": arguments}, *others]


def _with_path(callbacks: Any, path: Path) -> list[Any]:
    return with_checkpoint(callbacks, {**(checkpoint_arguments(callbacks) or {}), "path": str(path)})


def _read_record(folder: Path) -> dict[str, Any] | None:
    if not (folder / _RECORD).is_file():
        return None
    record = json.loads((folder / _RECORD).read_text())
    check_version("run record", record.get("version"), _RECORD_VERSION, folder / _RECORD)
    return record


def _without_total(command: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-n", "--n-timesteps")
    return parser.parse_known_args(command)[1]


def _can_go_on(manager: Any, checkpoint: Path, command: list[str], hyperparams: dict[str, Any]) -> bool:
    """Whether a run of this command is unfinished, or has a smaller total than the one that is asked for now."""
    if not store.exists(checkpoint):
        return True
    total = manager.n_timesteps if manager.n_timesteps > 0 else int(hyperparams["n_timesteps"])
    earlier_total = store.read(checkpoint)["settings"]["total_timesteps"]
    # The zoo saves its model last, so a run that was killed just before that still counts as unfinished.
    if not (store.is_finished(checkpoint) and (checkpoint.parent / f"{manager.env_name}.zip").exists()):
        return total >= earlier_total or command == sys.argv[1:]
    recorded = recorded_block(checkpoint.parent / manager.env_name)
    return total > earlier_total and (not recorded or set(changed_keys(recorded, hyperparams)) <= {"n_timesteps"})


def _earlier_checkpoint(manager: Any, hyperparams: dict[str, Any]) -> Path | None:
    """The checkpoint of a run that this command carries on, and that no other process is working on."""
    for checkpoint in sorted(Path(manager.log_path).glob(f"{manager.env_name}_*/checkpoint")):
        record = _read_record(checkpoint)
        if record is None or _without_total(record["command"]) != _without_total(sys.argv[1:]):
            continue
        if not FolderLock.is_held(checkpoint) and _can_go_on(manager, checkpoint, record["command"], hyperparams):
            return checkpoint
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


def locate_run(manager: Any, hyperparams: dict[str, Any]) -> Location | None:
    """The folders of a command whose block has a ``ResumableCheckpoint``: an earlier run's, or else new ones."""
    arguments = checkpoint_arguments(hyperparams.get("callback"))
    if arguments is None:
        return None
    path = Path(arguments["path"]) if "path" in arguments else None
    if manager.optimize_hyperparameters:
        # Every study numbers its trials from 0, so two of them cannot share a folder.
        study = _claim_folder(path / "study_1" if path else Path(manager.save_path))
        return Location(Path(manager.save_path) if path else study, study)
    checkpoint = path or _earlier_checkpoint(manager, hyperparams)
    record = None if checkpoint is None else _read_record(checkpoint)
    if checkpoint is None or record is None:
        run = _claim_folder(Path(manager.save_path))
        checkpoint = checkpoint or run / "checkpoint"
    else:
        run = Path(record["run"]) if path else checkpoint.parent
        # Without --seed, or an abbreviation of it, the zoo has drawn a new one.
        if not any(word.startswith("--see") for word in sys.argv):
            manager.seed = manager.args.seed = record["seed"]
    # From here on the zoo overwrites the run's logs, so a second process must be turned away now.
    manager.checkpoint_lock = FolderLock(checkpoint)
    if record is None or not store.exists(checkpoint):
        record = {"version": _RECORD_VERSION, "command": sys.argv[1:], "seed": manager.seed, "run": str(run.resolve())}
        with atomic_write(checkpoint / _RECORD) as file:
            file.write(json.dumps(record).encode())
    return Location(run, checkpoint, _without_total(record["command"]) == _without_total(sys.argv[1:]))


def _keep_first_block(manager: Any, hyperparams: dict[str, Any], saved: dict[str, Any]) -> None:
    """Give a run the settings that it began with, in case an upgrade has changed the shipped block."""
    if not (first := recorded_block(Path(manager.params_path))):
        return
    given = {"callback", *(manager.custom_hyperparams or ()), *["n_timesteps"] * (manager.n_timesteps > 0)}
    changed = [key for key in changed_keys(first, hyperparams) if key not in given]
    for key in changed:
        for block in (hyperparams, saved):
            if key in first:
                block[key] = without_objects(first[key])
            else:
                block.pop(key, None)
    if changed:
        print(f"The shipped settings have changed since this run began. It keeps its own {', '.join(changed)}.")


def enter(manager: Any, location: Location, hyperparams: dict[str, Any], saved: dict[str, Any]) -> None:
    """Point the manager and the block's checkpoint at a run's folders.

    :param saved: The copy of the block that the zoo records.
    """
    manager.save_path, manager.params_path = str(location.run), str(location.run / manager.env_name)
    if location.checkpoint is None:
        return
    manager.is_resuming = store.exists(location.checkpoint) and Path(manager.params_path, "config.yml").exists()
    # Changes to a user's own file are left for the checkpoint to refuse.
    if manager.is_resuming and location.same_command and Path(manager.config).parent == FOLDER:
        _keep_first_block(manager, hyperparams, saved)
    hyperparams["callback"] = _with_path(hyperparams.get("callback"), location.checkpoint)


def upgrade_block(manager: Any, hyperparams: dict[str, Any], location: Location) -> None:
    """Write out what the release that began the run inferred from its block."""
    assert location.checkpoint is not None
    inferred, recorded = (
        inferred_policy_kwargs(store.read(location.checkpoint)),
        str(earlier_block(manager).get("policy_kwargs")),
    )
    if added := {name: value for name, value in inferred.items() if name not in recorded}:
        hyperparams["policy_kwargs"] = added | (evaluated("policy_kwargs", hyperparams.get("policy_kwargs")) or {})


def earlier_block(manager: Any) -> dict[str, Any]:
    """The recorded block of the run that this one resumes, or continues with ``-i``. It is empty for a new run."""
    if manager.is_resuming:
        return recorded_block(Path(manager.params_path)) or {}
    # A model lies in its run's folder, or in the checkpoint's folder there.
    folders = list(Path(manager.trained_agent).parents)[:2] if manager.continue_training else []
    return next(filter(None, (recorded_block(folder / manager.env_name) for folder in folders)), {})


def prepare_trial(manager: Any, number: int) -> None:
    """Give an Optuna trial a checkpoint folder of its own."""
    arguments = checkpoint_arguments(manager.specified_callbacks)
    assert arguments is not None
    manager.specified_callbacks = _with_path(manager.specified_callbacks, Path(arguments["path"]) / f"trial_{number}")
