"""The base of policies that carry a state, such as an option or a memory, from one step to the next."""

import copy
import pickle
from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import get_device
from torch import Tensor, nn

from sb3_options.networks.coefficient import Coefficient
from sb3_options.networks.normalization import Preprocessor, RewardScale
from sb3_options.support import checks
from sb3_options.support.files import PathOrFile, atomic_write, check_version, find_file
from sb3_options.support.masks import ambient_masks, check_masks
from sb3_options.support.spaces import ObservationLayout, TensorObservation, action_size, check_spaces, join, parts

FORMAT_VERSION = 1

State = tuple[np.ndarray, ...]
TensorState = tuple[Tensor, ...]
SelfPolicy = TypeVar("SelfPolicy", bound="StatefulPolicy")

#: Critics predict values in units of this many typical rewards, which keeps their outputs near 1.
_VALUE_UNIT = 10.0
#: SB3's extractors that send images through the Nature CNN.
_NATURE_EXTRACTORS = (NatureCNN, CombinedExtractor)
#: The smallest image that the Nature CNN's three convolutions fit.
_SMALLEST_IMAGE = 36


class StatefulPolicy(BasePolicy):
    """Preprocessing, ``predict``, the optimiser and saving, around a subclass's :meth:`step`.

    :param activation_fn: The activation of hidden layers.
    :param features_extractor_class: By default the policy's name and the observation space decide.
    :param features_extractor_kwargs: Passed to the features extractor.
    :param normalize_images: Divide images by 255.
    :param normalize_observations: Standardise ``Box`` observations other than images by running statistics.
        These are left as they are while a ``VecNormalize`` normalises observations.
    :param layer_norm: Use LayerNorm in the critics' first hidden layer.
    :param n_critics: The number of twins in each critic.
    :param optimizer_class: Adam and AdamW run fused.
    :param optimizer_kwargs: Passed to the optimiser.
    """

    #: The features extractor for a simple space. ``None`` chooses by the space.
    default_extractor: ClassVar[type[BaseFeaturesExtractor] | None] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        activation_fn: type[nn.Module] = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        normalize_observations: bool = True,
        layer_norm: bool = True,
        n_critics: int = 2,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        check_spaces(observation_space, action_space)
        layout = ObservationLayout(observation_space)
        for name, value, base in (
            ("activation_fn", activation_fn, nn.Module),
            ("features_extractor_class", features_extractor_class or FlattenExtractor, nn.Module),
            ("optimizer_class", optimizer_class, th.optim.Optimizer),
        ):
            if not (isinstance(value, type) and issubclass(value, base)):
                raise checks.refuse(name, value, f"a subclass of {base.__module__}.{base.__name__}")
        if list(activation_fn().parameters()):
            raise checks.refuse("activation_fn", activation_fn, "free of parameters, which twin critics would share")
        features_extractor_class = features_extractor_class or self._choose_extractor(layout)
        checks.check_call("features_extractor_kwargs", features_extractor_kwargs, features_extractor_class)
        checks.check_call("optimizer_kwargs", optimizer_kwargs, optimizer_class)
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class,
            dict(features_extractor_kwargs or {}),
            normalize_images=checks.flag("normalize_images", normalize_images),
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            squash_output=isinstance(action_space, spaces.Box),
        )
        self.layout = layout
        self.activation_fn = activation_fn
        self.normalize_observations = checks.flag("normalize_observations", normalize_observations)
        self.layer_norm = checks.flag("layer_norm", layer_norm)
        self.n_critics = checks.whole(1)("n_critics", n_critics)
        self.discrete = isinstance(action_space, spaces.Discrete)
        self.action_size = action_size(action_space)
        nature_cnn = features_extractor_class in _NATURE_EXTRACTORS
        self.preprocessor = Preprocessor(layout, normalize_images, normalize_observations, channels_last=nature_cnn)
        self.reward_scale = RewardScale()
        self._mode_dependent: list[nn.Module] = []
        self._target_pairs: list[tuple[nn.Module, nn.Module]] = []

    def _choose_extractor(self, layout: ObservationLayout) -> type[BaseFeaturesExtractor]:
        space = layout.extractor_space()
        if isinstance(space, spaces.Dict):
            return CombinedExtractor
        return self.default_extractor or (NatureCNN if is_image_space(space) else FlattenExtractor)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        space = self.layout.extractor_space()
        if self.features_extractor_class in _NATURE_EXTRACTORS:
            for key, part in parts(space).items():
                image = is_image_space(part, normalized_image=not self.normalize_images)
                if not image and self.features_extractor_class is NatureCNN:
                    raise ValueError(f"A CNN policy needs uint8 images, not {part}. Use MlpPolicy or MultiInputPolicy.")
                if image and min(part.shape[1:]) < _SMALLEST_IMAGE:
                    raise ValueError(
                        f"The image '{key}' of shape {part.shape} is too small for the Nature CNN, which needs "
                        f"{_SMALLEST_IMAGE} pixels a side. Use gymnasium.wrappers.ResizeObservation or FlattenObservation."
                    )
        extractor = self.features_extractor_class(space, **self.features_extractor_kwargs)
        if type(extractor) is not FlattenExtractor:
            self._mode_dependent.append(extractor)
        return extractor

    def _make_target(self, network: nn.Module) -> Any:
        """A copy of ``network`` that :meth:`update_targets` moves toward it."""
        target = copy.deepcopy(network).requires_grad_(False).eval()
        self._target_pairs.append((network, target))
        return target

    def _finish(self, lr_schedule: Schedule) -> None:
        """Make the one optimiser, once every network exists."""
        self._coefficients = [module for module in self.modules() if isinstance(module, Coefficient)]
        multipliers = {id(coefficient.log_value): coefficient.log_value for coefficient in self._coefficients}
        self.network_parameters = [p for p in self.parameters() if p.requires_grad and id(p) not in multipliers]
        options = dict(self.optimizer_kwargs)
        if self.optimizer_class in (th.optim.Adam, th.optim.AdamW) and not options.get("foreach"):
            options.setdefault("fused", True)
        groups: Any = [{"params": self.network_parameters}, {"params": list(multipliers.values()), "weight_decay": 0.0}]
        self.optimizer = self.optimizer_class(groups, lr=lr_schedule(1), **options)  # type: ignore[call-arg]
        self._target_parameters = {
            target: (list(target.parameters()), list(online.parameters())) for online, target in self._target_pairs
        }
        self._target_pairs = [pair for pair in self._target_pairs if list(pair[0].buffers())]

    @th.no_grad()
    def update_targets(self, tau: float, leave_out: nn.Module | None = None) -> None:
        """Move the target networks a fraction ``tau`` of the way. Buffers, such as BatchNorm's, are copied."""
        for target, (own, followed) in self._target_parameters.items():
            if own and target is not leave_out:
                th._foreach_lerp_(own, followed, tau)  # type: ignore[arg-type]
        for online, target in self._target_pairs:
            for source, copied in zip(online.buffers(), target.buffers(), strict=True):
                copied.copy_(source)

    def project_coefficients(self) -> None:
        """Keep the tuned coefficients within their bounds."""
        for coefficient in self._coefficients:
            coefficient.project(self.reward_scale)

    def value_unit(self, reward_scale: Tensor | None = None) -> Tensor:
        """The return that a critic's output of 1 stands for. Pass the reward scale if it is at hand."""
        return (self.reward_scale() if reward_scale is None else reward_scale) * _VALUE_UNIT

    def set_training_mode(self, mode: bool) -> None:
        # SB3 calls this twice a step. Few modules depend on the mode, so only those are told.
        self.training = mode
        for module in self._mode_dependent:
            module.train(mode)

    @abstractmethod
    def initial_state(self, n_envs: int) -> State:
        """The state at an episode's start: arrays with the env index first."""

    @abstractmethod
    def step(
        self, observation: TensorObservation, state: TensorState, deterministic: bool, action_masks: Tensor | None = None
    ) -> tuple[Tensor, TensorState]:
        """Act once on a batch. Return the actions (scaled to [-1, 1], or indices from 0) and the next state."""

    def with_action(self, state: State, actions: np.ndarray) -> State:
        """The state after executing ``actions`` instead of those that :meth:`step` chose."""
        return state

    def restart(self, state: State, episode_start: np.ndarray) -> State:
        """A copy of ``state`` that is reset for the envs whose episode starts."""
        restarted = self.initial_state(len(episode_start))
        for new, old in zip(restarted, state, strict=True):
            new[~episode_start] = old[~episode_start]
        return restarted

    def predict(  # type: ignore[override]
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, State]:
        """Choose an action. Nothing in the policy changes: pass the returned state to the next call.

        :param observation: One observation, or one per env.
        :param state: What the last call returned; ``None`` at the start.
        :param episode_start: For each env, whether its episode starts here, which resets its state.
        :param deterministic: Take the likeliest choice instead of drawing one.
        :param action_masks: For each env and discrete action, whether the action is legal.
        :return: The action and the next state.
        """
        return self._predict_with(observation, state, episode_start, deterministic, action_masks)

    @th.no_grad()
    def _predict_with(
        self,
        observation: Any,
        state: State | None,
        episode_start: np.ndarray | None,
        deterministic: bool,
        action_masks: np.ndarray | None,
        **step_arguments: Any,
    ) -> tuple[np.ndarray, State]:
        tensors, tensor_state, vectorized = self._inputs(observation, state, episode_start)
        action_masks = ambient_masks() if action_masks is None else action_masks
        masks = None
        if action_masks is not None:
            masks = self.to_tensor(check_masks(action_masks, self.action_space, len(tensor_state[0])))
        actions, next_state = self.step(tensors, tensor_state, deterministic, masks, **step_arguments)
        env_actions = self.to_env_actions(actions.cpu().numpy())
        return env_actions if vectorized else env_actions.squeeze(0), tuple(part.cpu().numpy() for part in next_state)

    def _inputs(
        self, observation: Any, state: State | None, episode_start: np.ndarray | None
    ) -> tuple[TensorObservation, TensorState, bool]:
        """Check a caller's inputs. Return them as tensors, and whether the observation was a batch."""
        self.set_training_mode(False)
        tensors, vectorized = self.obs_to_tensor(observation)
        n_envs = len(next(iter(parts(tensors).values())))
        initial = self.initial_state(n_envs)
        if state is None:
            state = initial
        elif [np.shape(part) for part in state] != [part.shape for part in initial]:
            raise ValueError(
                f"state has the shapes {[np.shape(part) for part in state]}, but {n_envs} observation(s) need "
                f"{[part.shape for part in initial]}. Pass what predict last returned for the same envs, or None."
            )
        if episode_start is None:
            episode_start = np.zeros(n_envs, dtype=bool)
        elif np.size(episode_start) not in (1, n_envs):
            raise ValueError(f"episode_start has {np.size(episode_start)} entries. Give one per env: {n_envs}.")
        state = self.restart(tuple(map(np.asarray, state)), np.broadcast_to(np.ravel(episode_start).astype(bool), n_envs))
        return tensors, tuple(map(self.to_tensor, state)), vectorized

    def obs_to_tensor(self, observation: Any) -> tuple[TensorObservation, bool]:
        from_reset = isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict)
        if from_reset:
            raise ValueError("The observation is the pair that Gymnasium's reset returns. Use `obs, info = env.reset()`.")
        batch, vectorized = self.layout.batch(observation)
        return join({key: self.to_tensor(part) for key, part in batch.items()}, self.observation_space), vectorized

    def to_tensor(self, array: np.ndarray) -> Tensor:
        tensor, like = th.from_numpy(np.array(array, order="C")), self.network_parameters[0]
        return tensor if like.is_cpu else tensor.to(like.device)

    def to_env_actions(self, actions: np.ndarray) -> np.ndarray:
        """Turn a batch of actions from :meth:`step` into what the env takes."""
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return actions + space.start
        assert isinstance(space, spaces.Box)
        return self.unscale_action(actions.reshape(-1, *space.shape)).clip(space.low, space.high).astype(space.dtype)

    def forward(self, observation: TensorObservation, deterministic: bool = False) -> Tensor:
        """The actions at an episode's first step, as :meth:`step` returns them."""
        state = self.initial_state(len(next(iter(parts(observation).values()))))
        return self.step(observation, tuple(map(self.to_tensor, state)), deterministic)[0]

    def _predict(self, observation: TensorObservation, deterministic: bool = False) -> Tensor:
        return self(observation, deterministic)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        # Every argument is kept in an attribute of its name.
        names = [name for name in checks.argument_names(type(self)) if name != "lr_schedule"]
        return {"lr_schedule": self._dummy_schedule, **{name: getattr(self, name) for name in names if hasattr(self, name)}}

    def save(self, path: PathOrFile) -> None:
        """Save the policy on its own. An existing file is replaced only by a whole one."""
        contents = {"state_dict": self.state_dict(), "data": self._get_constructor_parameters()}
        with atomic_write(path) as file:
            th.save({**contents, "format_version": FORMAT_VERSION}, file)

    @classmethod
    def load(cls: type[SelfPolicy], path: PathOrFile, device: th.device | str = "auto") -> SelfPolicy:
        """Load a policy that :meth:`save` wrote. The file is a pickle: open only those you trust."""
        try:
            saved = th.load(find_file(path, ""), map_location=get_device(device), weights_only=False)
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise ValueError(f"{path} is truncated, damaged or not a saved policy ({error}). Use another copy.") from error
        check_version("policy", saved.get("format_version") if isinstance(saved, dict) else None, FORMAT_VERSION, path)
        policy = cls(**saved["data"])
        policy.load_state_dict(saved["state_dict"])
        return policy.to(get_device(device))
