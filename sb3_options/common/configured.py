"""Checking an algorithm's settings, applying those that are assigned later, and saving and loading it."""

import inspect
import json
import zipfile
from collections import deque
from collections.abc import Iterable
from typing import Any, TypeVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import get_device

from sb3_options.common import migrations, settings
from sb3_options.support import checks
from sb3_options.support.files import PathOrFile, atomic_write, check_version, find_file
from sb3_options.support.spaces import check_spaces
from sb3_options.support.wrappers import naming_wrappers

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="ConfiguredAlgorithm")


class ConfiguredAlgorithm(BaseAlgorithm):
    """Goes before an on-policy or off-policy SB3 base class, in a class whose constructor declares its settings.

    That constructor passes ``locals()`` to :meth:`_configure`. The settings are checked there, again in ``_setup_model``,
    which ``load`` passes through too, and whenever one is assigned.
    """

    #: Whether the model's parts exist. From then on, assigning a setting has to reach them.
    _built = False

    def __init_subclass__(cls) -> None:
        # A constructor of ours that passes arguments on shows them in ``help`` all the same.
        constructor: Any = vars(cls).get("__init__")
        if constructor and cls.__module__.startswith("sb3_options."):
            shown = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD), *settings.parameters(cls).values()]
            constructor.__signature__ = inspect.Signature(shown)

    def _configure(self, arguments: dict[str, Any], **for_sb3: Any) -> None:
        """Run SB3's constructor with the arguments that it takes and ``for_sb3``, keep the others, and build the model."""
        declared = settings.declared(type(self))
        values = {name: declared[name].rule(name, value) for name, value in arguments.items() if name in declared}
        policy, env = arguments["policy"], arguments["env"]
        if isinstance(policy, str):
            checks.check_names("policy", [policy], self.policy_aliases)
        if env is not None:
            env = maybe_make_env(env, values["verbose"])
            with naming_wrappers(env):
                check_spaces(env.observation_space, env.action_space)
            if isinstance(env.observation_space, spaces.Dict) and str(policy).startswith(("Mlp", "Cnn")):
                raise ValueError(f"A Dict observation space needs 'MultiInput{str(policy)[3:]}', not '{policy}'.")
        constructor = super().__init__
        for_sb3 |= {name: values.pop(name) for name in inspect.signature(constructor).parameters if name in values}
        constructor(policy, env, **for_sb3)
        vars(self).update(values)
        #: The policy's sizes and switches, defaults included, so that a saved model outlives a change of default.
        self.policy_layout: dict[str, Any] = {}
        self.format_version = migrations.FORMAT_VERSION
        self.algorithm_name = self._public_name()
        if arguments["_init_setup_model"]:
            self._setup_model()

    @classmethod
    def _public_name(cls) -> str:
        """The name of our class that this one is, or that a user derived it from."""
        ours = (base for base in cls.__mro__ if base.__module__.startswith("sb3_options.") and base is not ConfiguredAlgorithm)
        return next(ours, cls).__name__

    @property
    def stats_window_size(self) -> int:
        return self._stats_window_size

    @stats_window_size.setter
    def stats_window_size(self, size: int) -> None:
        self._stats_window_size = size
        for name in ("ep_info_buffer", "ep_success_buffer"):
            if (recent := getattr(self, name)) is not None:
                setattr(self, name, deque(recent, maxlen=size))

    def _setup_model(self) -> None:
        if not hasattr(self, "observation_space"):
            raise ValueError("env=None leaves the spaces unknown. Pass an env or its id.")
        self._built = False
        for name, setting in settings.declared(type(self)).items():
            setattr(self, name, setting.rule(name, getattr(self, name)))
        self._check_settings()
        self._build_model()
        self.format_version, self._built = migrations.FORMAT_VERSION, True

    def _check_settings(self) -> None:
        """Refuse settings that are valid alone, but not together or with these spaces."""

    def _build_model(self) -> None:
        """Make the policy and the buffer."""
        super()._setup_model()  # type: ignore[safe-super]

    def __setattr__(self, name: str, value: Any) -> None:
        setting = settings.declared(type(self)).get(name) if self._built else None
        if setting is None or value is (before := getattr(self, name)):
            return super().__setattr__(name, value)
        value = setting.rule(name, value)
        if settings.FIXED in setting.traits and value != before:
            raise ValueError(
                f"{name} shapes the model's weights, so it cannot change. Build a new model with {name}={value!r}."
            )
        super().__setattr__(name, value)
        try:
            self._check_settings()
            self._apply_setting(name, before)
        except ValueError:
            super().__setattr__(name, before)
            raise

    def _apply_setting(self, name: str, before: Any) -> None:
        """Pass an assigned setting on to the parts that were built with it, or raise ``ValueError``."""
        if name == "learning_rate":
            self._setup_lr_schedule()
        elif name == "seed":
            self.set_random_seed(self.seed)
        elif name == "device":
            vars(self)["device"] = get_device(self.device)
            self.policy.to(self.device)
            # Loading moves an optimiser's state to where its parameters are.
            self.policy.optimizer.load_state_dict(self.policy.optimizer.state_dict())

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_built"]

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
        source = find_file(path, ".zip")
        saved = read_model_data(source)
        if saved["algorithm_name"] != cls._public_name():
            raise ValueError(f"{path} holds a {saved['algorithm_name']} model. Use {saved['algorithm_name']}.load.")
        # SB3 itself compares policy_kwargs, which the JSON does not hold as they were given.
        for name in set(settings.names_with(settings.FIXED, cls)) & set(kwargs) - {"policy_kwargs"}:
            if (kwargs[name] or None) != (saved.get(name) or None):
                raise ValueError(
                    f"{name}={kwargs[name]!r} does not fit weights saved with {name}={saved.get(name)}. Leave it out."
                )
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = kwargs.pop("stats_window_size")
        kwargs = migrations.added_settings(saved["algorithm_name"], saved["format_version"]) | kwargs
        if "policy_kwargs" in (custom_objects or {}):
            custom_objects = {"policy_layout": {}, **(custom_objects or {})}
        if env is not None and getattr(env, "num_envs", 1) != saved["n_envs"]:
            force_reset = True
        device = settings.declared(cls)["device"].rule("device", device)
        return super().load(source, env, device, custom_objects, print_system_info, force_reset, **kwargs)


def read_model_data(source: Any) -> dict[str, Any]:
    """The JSON part of one of our saved models, without unpickling anything."""
    try:
        with zipfile.ZipFile(source) as archive:
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"{member} fails its checksum")
            data = json.loads(archive.read("data"))
    except (zipfile.BadZipFile, EOFError, KeyError) as error:
        raise ValueError(f"{source} is truncated, damaged or not a saved model ({error}). Use another copy.") from error
    check_version("model", data.get("format_version"), migrations.FORMAT_VERSION, source)
    return data
