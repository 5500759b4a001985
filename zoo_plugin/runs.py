"""A saved model, from the zoo or from Python, and envs like the one it was trained on.

Loading a model opens a pickle, and making a zoo run's env evaluates its settings. Both can run any code.
"""

import functools
import importlib
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import rl_zoo3
import rl_zoo3.import_envs
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_options.common.saving import read_model_data
from sb3_options.envs import FlickerObservation
from sb3_options.support import normalizers
from sb3_options.support.files import find_file
from sb3_options.support.spaces import ObservationLayout, describe_space, parts
from zoo_plugin.atari import is_flickering
from zoo_plugin.blocks import entries
from zoo_plugin.config import read_record
from zoo_plugin.registration import ALGORITHMS


class _EnvSettings(NamedTuple):
    hyperparams: dict[str, Any]
    #: The folder that holds any ``VecNormalize`` statistics.
    statistics: str | None
    env_kwargs: dict[str, Any]


def _with_flicker(env_wrapper: Any, probability: float) -> list[dict[Any, Any]]:
    """A block's wrappers with our flicker: in place of the block's own, or else last."""
    wrappers = entries(env_wrapper)
    own = [index for index, (name, _) in enumerate(wrappers) if FlickerObservation.__name__ in str(name)]
    index, arguments = (own[0], wrappers.pop(own[0])[1]) if own else (len(wrappers), {})
    wrappers.insert(index, (FlickerObservation, {**arguments, "probability": probability}))
    return [{name: arguments} for name, arguments in wrappers]


def _describe(parts: dict[str, gym.Space]) -> str:
    return ", ".join(f"{key}: " * (len(parts) > 1) + describe_space(part) for key, part in parts.items())


class SavedModel:
    """A model's file, and the id of an env that it acts in without wrappers."""

    def __init__(self, model_path: Path, algo: str, env_id: str) -> None:
        self.model_path, self.algo, self.env_id = model_path, algo, env_id
        self.folder = model_path.parent

    @property
    def deterministic(self) -> bool:
        """Whether the zoo evaluates this env with deterministic actions."""
        return not (ExperimentManager.is_atari(self.env_id) or ExperimentManager.is_minigrid(self.env_id))

    def load_model(self, device: str) -> Any:
        """The model, for acting only. Its file is a pickle: open only those you trust."""
        algorithm = rl_zoo3.ALGOS[self.algo]
        # SB3's own off-policy algorithms would allocate their whole replay buffer.
        changes: dict[str, Any] = (
            {"buffer_size": 1} if self.algo not in ALGORITHMS and issubclass(algorithm, OffPolicyAlgorithm) else {}
        )
        return algorithm.load(self.model_path, device=device, **changes)

    def _env_settings(self) -> _EnvSettings:
        return _EnvSettings({}, None, {})

    def make_env(self, seed: int, visibility: float | None = None, **extra_kwargs: Any) -> VecEnv:
        """The model's env. With ``visibility``, it shows observations with that probability instead of its own."""
        hyperparams, statistics, env_kwargs = self._env_settings()
        env_kwargs = env_kwargs | extra_kwargs
        if visibility is not None:
            if is_flickering(self.env_id):
                env_kwargs["flicker_probability"] = 0.0
            hyperparams["env_wrapper"] = _with_flicker(hyperparams.get("env_wrapper"), 1 - visibility)
        env = rl_zoo3.create_test_env(
            self.env_id, stats_path=statistics, seed=seed, should_render=False, hyperparams=hyperparams, env_kwargs=env_kwargs
        )
        return self._normalized(env)

    def _normalized(self, env: VecEnv) -> VecEnv:
        """With the statistics of any ``VecNormalize`` that the model was trained under."""
        statistics = normalizers.known(self._statistics, str(self.model_path))
        fits = all(
            np.shape(mean) == getattr(parts(env.observation_space).get(key), "shape", None)
            for key, (mean, *_) in statistics.items()
        )
        return normalizers.frozen_normalizer(env, statistics) if statistics and fits else env

    @functools.cached_property
    def _statistics(self) -> normalizers.Statistics | None:
        return self.load_model("cpu").policy.vec_normalize_statistics

    def check_env(self, model: BaseAlgorithm, observations: bool = True) -> None:
        """Refuse an env whose actions, or whose observations, are not the model's."""
        with closing(self.make_env(seed=0)) as env:
            # SB3 puts an image's channels first before a model sees it.
            own, given = (ObservationLayout(holder.observation_space).parts for holder in (model, env))
            if env.action_space != model.action_space:
                kind, own, given = "actions", {"action": model.action_space}, {"action": env.action_space}
            elif observations and own != given:
                kind = "observations"
            else:
                return
        raise ValueError(
            f"{self.model_path} has the {kind} {_describe(own)}, but {self.env_id} has {_describe(given)}. "
            "Name the env that it was trained on. If that had wrappers or arguments, "
            "register it with them, or use sb3_options.analysis from Python."
        )


def _record_files(path: Path) -> list[Path]:
    return list((path.parent if path.is_file() else path).glob("*/args.yml"))


class SavedRun(SavedModel):
    """A run of the zoo's. This imports the packages that it names, and making its env evaluates its settings as Python.

    :param path: The run's folder, such as ``logs/svqn/CartPole-v1_1``, or a model file in it.
    """

    def __init__(self, path: Path) -> None:
        if len(files := _record_files(path)) != 1:
            raise ValueError(
                f"{path} is not a run that the zoo has saved. Name a folder such as logs/svqn/CartPole-v1_1, "
                "or for a model that was saved from Python, its file and --env ID."
            )
        self._records, folder, arguments = files[0].parent, files[0].parent.parent, read_record(files[0])
        candidates = [path, folder / f"{self._records.name}.zip", folder / "checkpoint/model.zip", folder / "best_model.zip"]
        found = [file for file in candidates if file.is_file()]
        if not found:
            raise ValueError(f"{folder} holds no model yet. Wait for the run to save one.")
        super().__init__(found[0], arguments["algo"], arguments["env"])
        self.folder = folder
        for package in arguments.get("gym_packages", []):
            importlib.import_module(package)

    def _env_settings(self) -> _EnvSettings:
        hyperparams, statistics = rl_zoo3.get_saved_hyperparams(str(self._records), test_mode=True)
        # An env's arguments may be Python objects, which only this loader builds.
        arguments = yaml.load((self._records / "args.yml").read_bytes(), yaml.UnsafeLoader)
        return _EnvSettings(hyperparams, statistics, arguments["env_kwargs"] or hyperparams.get("env_kwargs", {}))

    def _normalized(self, env: VecEnv) -> VecEnv:
        """The zoo has put back the run's own ``VecNormalize``."""
        return env

    def check_env(self, model: BaseAlgorithm, observations: bool = True) -> None:
        """The run's own records give its env, so there is nothing to refuse."""


def _registered_id(env_id: str) -> str:
    """The id under which Gymnasium knows an env that may be named as ``module:Task-v0``, or without its version."""
    try:
        with closing(gym.make(env_id)) as env:
            assert env.spec is not None
            return env.spec.id
    except gym.error.Error as error:
        raise ValueError(f"--env {env_id} cannot be made: {error} Name an env of your own as your_module:Task-v0.") from error


def open_saved(path: Path, env_id: str | None) -> SavedModel:
    """What a command's arguments name: a run of the zoo's, or with ``env_id`` a model that was saved from Python."""
    path = find_file(path, ".zip")
    if env_id is None or len(_record_files(path)) == 1:
        run = SavedRun(path)
        if env_id not in (None, run.env_id):
            raise ValueError(f"{path} belongs to a run of the zoo's on {run.env_id}, not on {env_id}. Leave out --env.")
        return run
    if not path.is_file():
        raise ValueError(f"{path} is not a file. With --env, name the file that model.save wrote.")
    names = {algorithm.__name__: algo for algo, algorithm in ALGORITHMS.items()}
    saved_name = read_model_data(path)["algorithm_name"]
    if saved_name not in names:
        raise ValueError(f"{path} holds a {saved_name} model. This command takes models of {', '.join(names)}.")
    return SavedModel(path, names[saved_name], _registered_id(env_id))
