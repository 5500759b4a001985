"""The base of all our algorithms: checked settings, a policy that carries a state for each env, and saving."""

import copy
import inspect
import math
from collections import deque
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import Tensor

from sb3_options.accelerate import Runner
from sb3_options.common import saving, settings
from sb3_options.common.env_output import FinalObservations, check_observation, protect_final_observations
from sb3_options.common.evaluation import evaluated_envs
from sb3_options.common.forcing import PolicyWithOptions
from sb3_options.common.policy import State, StatefulPolicy
from sb3_options.support import checks, normalizers
from sb3_options.support.files import PathOrFile, atomic_write, find_file
from sb3_options.support.masks import has_masks, read_masks
from sb3_options.support.spaces import check_spaces
from sb3_options.support.wrappers import naming_wrappers
from sb3_options.upgrade import FORMAT_VERSION
from sb3_options.upgrade.models import loading_arguments
from sb3_options.upgrade.weights import upgrade_parameters

#: Each gradient step's metrics, by their names.
Metrics = dict[tuple[str, ...], list[Tensor]]
SelfAlgorithm = TypeVar("SelfAlgorithm", bound="Algorithm")


class Algorithm(BaseAlgorithm):
    """Goes before an on-policy or off-policy SB3 base class, in a class whose constructor declares its settings.

    That constructor passes ``locals()`` to :meth:`_configure`. The settings are checked there, again in ``_setup_model``,
    which ``load`` passes through too, and whenever one is assigned.
    """

    #: Whether the model's parts exist. From then on, assigning a setting has to reach them.
    _built = False
    policy: StatefulPolicy
    _runner: Runner
    #: The policy's state at ``_last_obs``, and the legal actions there.
    _last_state: State | None = None
    _last_masks: np.ndarray | None = None
    #: The state after an action that has been chosen but not stored. It outlives a step only if the run was interrupted.
    _pending_state: State | None = None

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
            reads_images = not {"features_extractor_class", "normalize_images"} & set(values["policy_kwargs"])
            if arguments["_init_setup_model"] and reads_images and not str(policy).startswith("Mlp"):
                normalizers.check_images(unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None)

        constructor = super().__init__
        for_sb3 |= {name: values.pop(name) for name in inspect.signature(constructor).parameters if name in values}
        constructor(policy, env, **for_sb3)
        vars(self).update(values)
        #: The policy's sizes and switches, defaults included, so that a saved model outlives a change of default.
        self.policy_layout: dict[str, Any] = {}
        #: The policy's ``vec_normalize_statistics`` at the last save, which its weights do not hold.
        self._saved_statistics: normalizers.Statistics | None = {}
        self.format_version = FORMAT_VERSION
        self.algorithm_name = self._public_name()
        if arguments["_init_setup_model"]:
            self._setup_model()

    @classmethod
    def _public_name(cls) -> str:
        """The name of our class that this one is, or that a user derived it from."""
        ours = (base for base in cls.__mro__ if base.__module__.startswith("sb3_options.") and base is not Algorithm)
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
        for name in settings.declared(type(self)):
            setattr(self, name, self._checked(name, getattr(self, name)))
        self._check_settings()
        self._build_model()
        self._built = True

    def automatic_settings(self) -> dict[str, Any]:
        """What ``"auto"`` is replaced by, for the settings whose default depends on the spaces."""
        return {}

    def _checked(self, name: str, value: Any) -> Any:
        value = self.automatic_settings().get(name, value) if isinstance(value, str) and value == "auto" else value
        return settings.declared(type(self))[name].rule(name, value)

    def _check_settings(self) -> None:
        """Refuse settings that are valid alone, but not together or with these spaces."""

    def _build_model(self) -> None:
        """Make the policy. A subclass adds the buffer."""
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self._build_policy()

    def rebuild(self, changes: dict[str, Any], layout: dict[str, Any]) -> None:
        """Make the policy anew, with other settings and another layout. What has been learnt is lost."""
        # Assigning the settings one by one would check each against the old values of the others.
        vars(self).update(changes, policy_layout=layout)
        self._setup_model()
        self._forget_episodes()

    def __setattr__(self, name: str, value: Any) -> None:
        setting = settings.declared(type(self)).get(name) if self._built else None
        if setting is None or value is (before := getattr(self, name)):
            return super().__setattr__(name, value)
        value = self._checked(name, value)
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

    def _settings_with(self, trait: settings.Trait) -> dict[str, Any]:
        return {name: getattr(self, name) for name in settings.names_with(trait, type(self))}

    def _check_keywords(self, name: str, target: type, supplied: list[str]) -> None:
        supplied = [*supplied, "observation_space", "action_space"]
        for key in getattr(self, name):
            if key in supplied:
                raise ValueError(f"'{key}' does not belong in {name}: {type(self).__name__} sets it from its own arguments.")
        checks.check_names(f"{name} key", getattr(self, name), set(checks.argument_names(target)) - set(supplied))

    def _policy_arguments(self) -> dict[str, Any]:
        return self.policy_kwargs | self.policy_layout | self._settings_with(settings.FOR_POLICY)

    def _build_policy(self) -> None:
        expected, from_model = self.policy_aliases["MlpPolicy"], self._settings_with(settings.FOR_POLICY)
        if not (isinstance(self.policy_class, type) and issubclass(self.policy_class, expected)):
            raise checks.refuse("policy", self.policy_class, f"a policy's name or a subclass of {expected.__name__}")
        self._check_keywords("policy_kwargs", self.policy_class, [*from_model, "lr_schedule"])
        policy: Any = self.policy_class(
            self.observation_space, self.action_space, self.lr_schedule, **self._policy_arguments()
        )
        self.policy = policy.to(self.device)
        # A user's subclass may fix some of these itself, and would then get them twice.
        if self.policy_class in self.policy_aliases.values():
            self.policy_layout = {
                name: value
                for name, value in policy._get_constructor_parameters().items()
                if name not in from_model and (name in ("net_arch", "rnn_type") or isinstance(value, int | str))
            }

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_built", "_runner", "_final_observations"]

    def _need_env(self) -> VecEnv:
        if self.env is None:
            raise ValueError("The model has no env to learn from. Pass env= to load, or call set_env.")
        return self.env

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        env = self._need_env().unwrapped
        for name in ("subtract_background", "center_grids"):
            if self.policy_kwargs.get(name) is True and not self._normalizes_observations():
                raise ValueError(
                    f"{name}=True needs the policy's own statistics, which stand still while a VecNormalize normalises "
                    "observations. Give VecNormalize norm_obs=False; the policy then standardises vectors itself."
                )
        protect_final_observations(env)
        self._final_observations = FinalObservations(self.policy.layout, env)
        # An interrupted run, or an evaluation on this env, has stepped it past _last_obs, so they too need SB3 to reset it.
        moved_on = self._pending_state is not None or env in evaluated_envs
        evaluated_envs.discard(env)
        if reset_num_timesteps or self._last_obs is None or moved_on:
            self._last_obs = None
            self._forget_episodes()
        if reset_num_timesteps:
            self._current_progress_remaining = 1.0
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self._look_at_env()
        return result

    def _forget_episodes(self) -> None:
        """Start every env's state afresh, and keep what comes next apart from what is stored."""
        self._last_state, self._pending_state = self.policy.initial_state(self.n_envs), None

    def _look_at_env(self) -> None:
        """Check the observation that learning starts from, and read its action masks."""
        assert self.env is not None
        with naming_wrappers(self.env):
            check_observation(self.policy.layout, self._last_obs, self.num_timesteps)
        self._last_masks = read_masks(self.env) if has_masks(self.env) else None
        self._set_input_statistics(normalizers.observation_statistics(self._vec_normalize_env, self.observation_space))

    def follow_normalizer(self) -> None:
        """Tell the policy the present statistics of the env's ``VecNormalize``, if it has one."""
        if not self._normalizes_observations():
            self._set_input_statistics(normalizers.observation_statistics(self._vec_normalize_env, self.observation_space))

    def _set_input_statistics(self, statistics: normalizers.Statistics | None) -> None:
        self.policy.vec_normalize_statistics = statistics

    def _restart_after_evaluation(self) -> None:
        """If a callback has played episodes on the training env, the open ones are cut."""
        if not evaluated_envs or self.env is None or self.env.unwrapped not in evaluated_envs:
            return
        evaluated_envs.discard(self.env.unwrapped)
        self._last_obs = self.env.reset()  # type: ignore[assignment]
        if self._vec_normalize_env is not None:
            self._last_original_obs = self._vec_normalize_env.get_original_obs()
        self._forget_episodes()
        self._look_at_env()

    def _normalizes_observations(self) -> bool:
        """Whether the policy has to, because no ``VecNormalize`` does."""
        return self._vec_normalize_env is None or not self._vec_normalize_env.norm_obs

    def _record_means(self, metrics: Metrics) -> None:
        means = [rows[0] if len(rows) == 1 else th.stack(rows).mean(0) for rows in metrics.values()]
        # Each copy from a GPU makes the host wait, so there is one.
        values = iter(th.cat(means).tolist() if means else ())
        for names in metrics:
            self._record_training({name: next(values) for name in names})

    def _record_training(self, metrics: dict[str, float]) -> None:
        if bad := [f"{name} is {value}" for name, value in metrics.items() if not math.isfinite(value)]:
            raise ValueError(
                f"Training diverged at step {self.num_timesteps}, update {self._n_updates}: {', '.join(bad)}. "
                "That update did not reach the weights. Lower learning_rate, or look for extreme rewards and observations."
            )
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in metrics.items():
            self.logger.record(f"train/{name}", value)

    def predict(  # type: ignore[override]
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
        option: int | np.ndarray | None = None,
    ) -> tuple[np.ndarray, State]:
        """Choose an action. Nothing in the model changes: pass the returned state to the next call.

        :param observation: One observation, or one per env.
        :param state: What the last call returned; ``None`` at the start.
        :param episode_start: For each env, whether its episode starts here, which resets its state.
        :param deterministic: Take the likeliest choice instead of drawing one.
        :param action_masks: For each env and discrete action, whether the action is legal.
        :param option: For an agent with options, force this one: one for all envs, or one for each.
        :return: The action and the next state. With options, its first entry is each env's running option.
        """
        if option is not None and not isinstance(self.policy, PolicyWithOptions):
            raise ValueError(f"{self.algorithm_name} has no options to force. Leave option out.")
        self.follow_normalizer()
        return self.policy.predict(
            observation, state, episode_start, deterministic, action_masks, *[option] * (option is not None)
        )

    def training_state(self) -> dict[str, Any]:
        """What a checkpoint has to hold besides the weights, the buffer and SB3's counters."""
        self.follow_normalizer()
        return {"vec_normalize_statistics": self.policy.vec_normalize_statistics}

    def resume_from(self, state: dict[str, Any]) -> None:
        """Take up what :meth:`training_state` gave, on an env whose episodes have just begun."""
        self.policy.vec_normalize_statistics = state.get("vec_normalize_statistics")
        self._forget_episodes()
        self._look_at_env()

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto") -> None:
        """As SB3's. The model shares no memory with what it is given."""
        parameters, version = load_path_or_dict, self.format_version
        if not isinstance(parameters, dict):
            source = find_file(parameters, ".zip")
            version = saving.read_model_data(source)["format_version"]
            parameters = load_from_zip_file(source, load_data=False, device=device)[1]
        if version < FORMAT_VERSION:
            parameters, self.format_version = upgrade_parameters(parameters, version, self.policy), FORMAT_VERSION
        # An optimiser would keep the very tensors that it is given.
        own = {name: copy.deepcopy(state) if name.endswith("optimizer") else state for name, state in parameters.items()}
        super().set_parameters(own, exact_match, device)

    def save(self, path: PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the model as SB3 does. An existing file is replaced only by a whole one."""
        self.follow_normalizer()
        self._saved_statistics = self.policy.vec_normalize_statistics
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
        """Load a model as SB3 does. The file holds pickles: open only those you trust.

        ``kwargs`` replace saved settings, and are checked as the constructor's are.
        """
        checks.check_names(f"{cls.__name__} setting", kwargs, set(checks.argument_names(cls)) - {"policy", "env"})
        source, custom_objects = find_file(path, ".zip"), dict(custom_objects or {})
        saved = saving.read_model_data(source)
        if saved["algorithm_name"] != cls._public_name():
            raise ValueError(f"{path} holds a {saved['algorithm_name']} model. Use {saved['algorithm_name']}.load.")
        saving.check_fixed_settings(cls, saved, kwargs)
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = kwargs.pop("stats_window_size")
        if "policy_kwargs" in custom_objects:
            custom_objects.setdefault("policy_layout", {})
        if saved["format_version"] < FORMAT_VERSION:
            custom_objects, added = loading_arguments(source, saved, custom_objects)
            kwargs = added | kwargs
        if env is not None and getattr(env, "num_envs", 1) != saved["n_envs"]:
            force_reset = True
        device = settings.declared(cls)["device"].rule("device", device)
        model = super().load(source, env, device, custom_objects, print_system_info, force_reset, **kwargs)
        model.policy.vec_normalize_statistics = model._saved_statistics
        model.follow_normalizer()
        return model
