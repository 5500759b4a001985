"""A run that the zoo has saved: its model, and envs like the one it was trained on."""

from pathlib import Path
from typing import Any

import rl_zoo3
import rl_zoo3.import_envs
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_options.envs import FlickerObservation
from zoo_plugin.blocks import entries
from zoo_plugin.config import is_flickering, read_record
from zoo_plugin.registration import ALGORITHMS


def _with_flicker(env_wrapper: Any, probability: float) -> list[dict[Any, Any]]:
    """A block's wrappers with our flicker: in place of the block's own, or else last."""
    wrappers = entries(env_wrapper)
    own = [index for index, (name, _) in enumerate(wrappers) if FlickerObservation.__name__ in str(name)]
    index, arguments = (own[0], wrappers.pop(own[0])[1]) if own else (len(wrappers), {})
    wrappers.insert(index, (FlickerObservation, {**arguments, "probability": probability}))
    return [{name: arguments} for name, arguments in wrappers]


class SavedRun:
    """:param path: A run's folder, such as ``logs/svqn/CartPole-v1_1``, or a model file in it."""

    def __init__(self, path: Path) -> None:
        self.folder = path.parent if path.is_file() else path
        records = list(self.folder.glob("*/args.yml"))
        if len(records) != 1:
            raise ValueError(f"{path} is not a run that the zoo has saved. Name a folder such as logs/svqn/CartPole-v1_1.")
        self._records = records[0].parent
        self._arguments = read_record(records[0])
        self.algo: str = self._arguments["algo"]
        self.env_id: str = self._arguments["env"]
        candidates = [path, self.folder / f"{self._records.name}.zip", self.folder / "checkpoint" / "model.zip"]
        found = [file for file in [*candidates, self.folder / "best_model.zip"] if file.is_file()]
        if not found:
            raise ValueError(f"{self.folder} holds no model yet. Wait for the run to save one.")
        self.model_path = found[0]
        for package in self._arguments.get("gym_packages", []):
            __import__(package)

    @property
    def deterministic(self) -> bool:
        """Whether the zoo evaluates this env with deterministic actions."""
        return not (ExperimentManager.is_atari(self.env_id) or ExperimentManager.is_minigrid(self.env_id))

    def load_model(self, device: str) -> Any:
        """The model, for acting only."""
        algorithm = rl_zoo3.ALGOS[self.algo]
        # SB3's own off-policy algorithms would allocate their whole replay buffer.
        changes: dict[str, Any] = (
            {"buffer_size": 1} if self.algo not in ALGORITHMS and issubclass(algorithm, OffPolicyAlgorithm) else {}
        )
        return algorithm.load(self.model_path, device=device, **changes)

    def make_env(self, seed: int, visibility: float | None = None, **extra_kwargs: Any) -> VecEnv:
        """The run's env. With ``visibility``, it shows observations with that probability instead of its own."""
        hyperparams, statistics = rl_zoo3.get_saved_hyperparams(str(self._records), test_mode=True)
        env_kwargs = {**(self._arguments["env_kwargs"] or hyperparams.get("env_kwargs", {})), **extra_kwargs}
        if visibility is not None:
            if is_flickering(self.env_id):
                env_kwargs["flicker_probability"] = 0.0
            hyperparams["env_wrapper"] = _with_flicker(hyperparams.get("env_wrapper"), 1 - visibility)
        return rl_zoo3.create_test_env(
            self.env_id, stats_path=statistics, seed=seed, should_render=False, hyperparams=hyperparams, env_kwargs=env_kwargs
        )
