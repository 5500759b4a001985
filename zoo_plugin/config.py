"""Finding our YAML files and the block that applies to an env, and reading what the zoo has recorded of a run."""

import io
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import rl_zoo3
import yaml

from sb3_options.support import checks
from zoo_plugin import lenient_yaml
from zoo_plugin.blocks import OWN_RULES, ZOO_RULES, check_block

_HERE = Path(__file__).parent
#: A wheel holds the files inside this package; a checkout, beside it.
FOLDER = _HERE / "hyperparams" if (_HERE / "hyperparams").is_dir() else _HERE.parent / "hyperparams"


def default_config(algo: str, config: str) -> str:
    """The path of our YAML for ``algo`` if ``config`` is the zoo's default path, which has no such file; else ``config``."""
    zoo = Path(rl_zoo3.__file__).parent
    missing = Path(config).parent in (zoo / "hyperparams", zoo.parent / "hyperparams") and not Path(config).exists()
    return str(FOLDER / f"{algo}.yml") if missing else config


def named_config(config: str) -> str:
    """The path of a shipped YAML file if ``config`` is its bare name, such as ``vmoc-paper``; else ``config``."""
    named = FOLDER / f"{config.removesuffix('.yml')}.yml"
    return str(named) if Path(config).name == config and named.is_file() and not Path(config).exists() else config


class PythonObject(str):
    """Describes a class, a function or another object of a record, which is neither imported nor built."""


class _RecordLoader(yaml.SafeLoader):
    def construct_python(self, kind: str, node: Any) -> Any:
        contents: Any = node.value
        if isinstance(node, yaml.SequenceNode):
            contents = self.construct_sequence(node, deep=True)
        elif isinstance(node, yaml.MappingNode):
            contents = self.construct_mapping(node, deep=True)
        if kind == "object/apply:collections.OrderedDict":
            return dict(*contents)
        return tuple(contents) if kind == "tuple" else PythonObject(f"{kind} {contents}".strip())


_RecordLoader.add_multi_constructor("tag:yaml.org,2002:python/", _RecordLoader.construct_python)


def read_record(path: Path) -> Any:
    """A run's ``args.yml`` or ``config.yml``. No code is run: what is not a plain value becomes a :class:`PythonObject`."""
    return yaml.load(path.read_bytes(), _RecordLoader)


def as_recorded(value: Any) -> Any:
    """What :func:`read_record` gives for a value once the zoo has recorded it."""
    return yaml.load(yaml.dump(value), _RecordLoader)


def _load_block(path: str, env_id: str, is_atari: bool) -> dict[str, Any]:
    blocks = lenient_yaml.load(path)
    if not isinstance(blocks, dict):
        raise ValueError("It must hold a block of settings under an env id, or under 'default'.")
    wanted = [env_id, *["atari"] * is_atari, "default"]
    for name in wanted:
        if name in blocks:
            if not isinstance(blocks[name], dict):
                raise ValueError(f"'{name}' must be followed by indented 'key: value' lines.")
            _refuse_stray_settings(blocks)
            return blocks[name]
        for key in blocks:
            if str(key).strip().lower() == name.lower():
                raise ValueError(f"The block '{key}' would be passed over. Spell it '{name}'.")
    raise ValueError(f"It has no block named {' or '.join(map(repr, wanted))}. Add one.")


def _refuse_stray_settings(blocks: dict[Any, Any]) -> None:
    known = {*ZOO_RULES, *OWN_RULES, *(name for algo in rl_zoo3.ALGOS.values() for name in checks.argument_names(algo))}
    if stray := [key for key in blocks if key in known]:
        raise ValueError(f"'{stray[0]}' stands outside every block. Indent it under an env id.")


def read_hyperparameters(manager: Any, zoo_read: Callable[[Any], Any]) -> Any:
    """``ExperimentManager.read_hyperparameters``, on a block that has been read leniently and checked strictly.

    As in the zoo, a block's texts such as ``policy_kwargs`` are evaluated as Python, and its classes are imported.
    """
    source = manager.config
    try:
        if source.lower().endswith((".yml", ".yaml")):
            block = _load_block(source, manager.env_name.gym_id, manager.is_atari(manager.env_name.gym_id))
            # The zoo's reader merges in -params, --env-kwargs and a trial's values, so it is given the block as a clean file.
            with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as printed:
                manager.config = str(Path(folder) / "block.yml")
                Path(manager.config).write_text(yaml.safe_dump({manager.env_name.gym_id: block}))
                hyperparams, saved = zoo_read(manager)
            print(printed.getvalue().replace(manager.config, source), end="")
        else:
            hyperparams, saved = zoo_read(manager)
        if manager.storage and manager.study_name and manager.trial_id == 0:
            # The zoo takes trial 0 for no trial.
            hyperparams |= manager.load_trial(manager.storage, manager.study_name, 0) | (manager.custom_hyperparams or {})
        if manager.n_timesteps > 0:
            # The zoo needs the key even when -n overrides it.
            hyperparams.setdefault("n_timesteps", manager.n_timesteps)
        hyperparams = check_block(hyperparams, manager.algo)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error
    finally:
        manager.config = source
    saved.update(hyperparams)
    return hyperparams, saved
