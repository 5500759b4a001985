"""The base that checks an algorithm's settings, builds its parts, and saves and loads them."""

import json
import math
import zipfile
from collections.abc import Iterable
from typing import Any, ClassVar, TypeVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv

from sb3_options.common import settings
from sb3_options.common.policy import StatefulPolicy
from sb3_options.replay.files import load_buffer, save_buffer
from sb3_options.replay.ring import EpisodeBuffer
from sb3_options.support import checks
from sb3_options.support.files import PathOrFile, atomic_write, check_version, find_file
from sb3_options.support.spaces import check_spaces

FORMAT_VERSION = 1

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="ConfiguredAlgorithm")


class ConfiguredAlgorithm(OffPolicyAlgorithm):
    """Settings are checked in ``_setup_model``, which both the constructor and ``load`` pass through."""

    #: A rule for each setting, by the name of its attribute.
    _rules: ClassVar[dict[str, checks.Rule]] = settings.RULES
    #: The algorithm's settings that its policy is built with.
    _policy_settings: ClassVar[tuple[str, ...]] = ("ent_coef",)
    #: The settings that shape the saved weights, which ``load`` therefore cannot change.
    _structural_settings: ClassVar[tuple[str, ...]] = ()
    _buffer_class: ClassVar[type[EpisodeBuffer]]

    policy: StatefulPolicy
    replay_buffer: EpisodeBuffer

    def __init__(
        self,
        policy: str | type[StatefulPolicy],
        env: GymEnv | str | None,
        *,
        ent_coef: float | str,
        target_entropy: float | str,
        target_update_interval: int,
        max_grad_norm: float | None,
        compile_update: bool,
        **kwargs: Any,
    ) -> None:
        if isinstance(policy, str):
            checks.check_names("policy", [policy], self.policy_aliases)
        # SB3's constructor acts on these before _setup_model could check them.
        settings.check_device(kwargs["device"])
        for name in ("verbose", "use_sde"):
            settings.RULES[name](name, kwargs[name])
        if env is not None:
            env = maybe_make_env(env, kwargs["verbose"])
            check_spaces(env.observation_space, env.action_space)
            if isinstance(env.observation_space, spaces.Dict) and str(policy).startswith(("Mlp", "Cnn")):
                raise ValueError(f"A Dict observation space needs 'MultiInput{str(policy)[3:]}', not '{policy}'.")
        super().__init__(policy, env, support_multi_env=True, sde_support=False, **kwargs)  # type: ignore[arg-type]
        self.ent_coef = ent_coef
        self.target_entropy = target_entropy
        self.target_update_interval = target_update_interval
        self.max_grad_norm = max_grad_norm
        self.compile_update = compile_update
        #: The policy's sizes and switches, defaults included, so that a saved model outlives a change of default.
        self.policy_layout: dict[str, Any] = {}
        self.format_version = FORMAT_VERSION
        self.algorithm_name = self._public_name()

    @classmethod
    def _public_name(cls) -> str:
        """The name of our class that this one is, or that a user derived it from."""
        return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_options."))

    def _check_settings(self) -> None:
        """Check each setting, then their combinations."""
        for name, rule in self._rules.items():
            setattr(self, name, rule(name.lstrip("_"), getattr(self, name)))
        settings.check_action_noise(self.action_noise, self.action_space)
        settings.check_buffer_class(self.replay_buffer_class or self._buffer_class, self._buffer_class)
        settings.check_target("target_entropy", self.target_entropy, "ent_coef", self.ent_coef)
        if isinstance(self.action_space, spaces.Discrete) and not isinstance(self.target_entropy, str):
            checks.number(0, math.log(self.action_space.n))("target_entropy", self.target_entropy)
        if self.n_envs > 1 and self.train_freq[1] == "episode":  # type: ignore[index]
            raise ValueError(f"train_freq={self.train_freq} needs a single env, not {self.n_envs}. Count it in steps.")
        expected = self.policy_aliases["MlpPolicy"]
        if not (isinstance(self.policy_class, type) and issubclass(self.policy_class, expected)):
            raise checks.refuse("policy", self.policy_class, f"a policy's name or a subclass of {expected.__name__}")
        self._check_keywords("policy_kwargs", self.policy_class, [*self._policy_settings, "lr_schedule"])

    def _check_keywords(self, name: str, target: type, supplied: list[str]) -> None:
        supplied = [*supplied, "observation_space", "action_space"]
        for key in getattr(self, name):
            if key in supplied:
                raise ValueError(f"'{key}' does not belong in {name}: {type(self).__name__} sets it from its own arguments.")
        checks.check_names(f"{name} key", getattr(self, name), set(checks.argument_names(target)) - set(supplied))

    def _policy_arguments(self) -> dict[str, Any]:
        return self.policy_kwargs | self.policy_layout | {name: getattr(self, name) for name in self._policy_settings}

    def _buffer_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("device", "optimize_memory_usage", "n_steps", "gamma")}

    def _make_buffer(self, buffer_size: int, n_envs: int) -> EpisodeBuffer:
        buffer_class: Any = self.replay_buffer_class or self._buffer_class
        arguments = {**self._buffer_settings(), **self.replay_buffer_kwargs}
        return buffer_class(buffer_size, self.observation_space, self.action_space, n_envs=n_envs, **arguments)

    def _setup_model(self) -> None:
        if not hasattr(self, "observation_space"):
            raise ValueError("env=None leaves the spaces unknown. Pass an env or its id.")
        self._check_settings()
        self._convert_train_freq()
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        arguments = self._policy_arguments()
        policy: Any = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **arguments)
        self.policy = policy.to(self.device)
        # A user's subclass may fix some of these itself, and would then get them twice.
        if self.policy_class in self.policy_aliases.values():
            self.policy_layout = {
                name: value
                for name, value in policy._get_constructor_parameters().items()
                if name not in self._policy_settings and (name in ("net_arch", "rnn_type") or isinstance(value, int | str))
            }
        supplied = [*self._buffer_settings(), "buffer_size", "n_envs"]
        self._check_keywords("replay_buffer_kwargs", self.replay_buffer_class or self._buffer_class, supplied)
        if self.replay_buffer is None:
            self.replay_buffer = self._make_buffer(self.buffer_size, self.n_envs)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def save(self, path: PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the model as SB3 does. An existing file is replaced only by a whole one."""
        with atomic_write(path, ".zip") as file:
            super().save(file, exclude, include)

    @classmethod
    def load(  # type: ignore[override]
        cls: type[SelfAlgorithm],
        path: PathOrFile,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> SelfAlgorithm:
        """Load a model as SB3 does. ``kwargs`` replace saved settings, and are checked as the constructor's are."""
        checks.check_names(f"{cls.__name__} setting", kwargs, set(checks.argument_names(cls)) - {"policy", "env"})
        settings.check_device(device)
        source = find_file(path, ".zip")
        saved = read_model_data(source)
        if saved["algorithm_name"] != cls._public_name():
            raise ValueError(f"{path} holds a {saved['algorithm_name']} model. Use {saved['algorithm_name']}.load.")
        for name in cls._structural_settings:
            if kwargs.get(name, saved[name]) != saved[name]:
                raise ValueError(
                    f"{name}={kwargs[name]!r} does not fit weights saved with {name}={saved[name]}. Leave it out."
                )
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = kwargs.pop("stats_window_size")
        if "policy_kwargs" in (custom_objects or {}):
            custom_objects = {"policy_layout": {}, **(custom_objects or {})}
        if env is not None and getattr(env, "num_envs", 1) != saved["n_envs"]:
            force_reset = True
        return super().load(source, env, device, custom_objects, print_system_info, force_reset, **kwargs)

    def save_replay_buffer(self, path: PathOrFile) -> None:
        """Save the filled part of the replay buffer, as an ``.npz`` archive whatever the file's suffix."""
        save_buffer(self.replay_buffer, path)

    def load_replay_buffer(self, path: PathOrFile, truncate_last_traj: bool = True) -> None:
        """Replace the replay buffer with a saved one, which keeps its size, as in SB3.

        :param truncate_last_traj: Cut the saved buffer's open episodes. With ``False`` one goes on if the env's
            next observation is the one that it ended with.
        """
        self.replay_buffer = load_buffer(path, self._make_buffer)
        if not truncate_last_traj:
            self.replay_buffer.reopen_episodes()


def read_model_data(source: Any) -> dict[str, Any]:
    """The JSON part of one of our saved models, without unpickling anything."""
    try:
        with zipfile.ZipFile(source) as archive:
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"{member} fails its checksum")
            data = json.loads(archive.read("data"))
    except (zipfile.BadZipFile, EOFError, KeyError) as error:
        raise ValueError(f"{source} is truncated, damaged or not a saved model ({error}). Use another copy.") from error
    check_version("model", data.get("format_version"), FORMAT_VERSION, source)
    return data
