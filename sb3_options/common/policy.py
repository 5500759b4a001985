"""A policy is an encoder, an optional belief and a controller. It carries their state from one step to the next."""

import pickle
from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import cloudpickle
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import get_device
from torch import Tensor, nn

from sb3_options.learner.averaging import Q_WINDOW, WINDOW, AveragedWeights
from sb3_options.learner.exploration import Explorer
from sb3_options.learner.upkeep import Upkeep, make_optimizer
from sb3_options.networks.beliefs import Belief
from sb3_options.networks.controllers import Controller, Layers, QController
from sb3_options.networks.encoder import Encoder, choose_extractor
from sb3_options.networks.heads import make_head
from sb3_options.networks.patches import CombinedPatchExtractor, PatchExtractor
from sb3_options.replay.views import DistinctSteps
from sb3_options.support import checks
from sb3_options.support.files import PathOrFile, atomic_write, check_version, find_file
from sb3_options.support.masks import ambient_masks, check_masks
from sb3_options.support.normalizers import Statistics
from sb3_options.support.spaces import ObservationLayout, TensorObservation, check_spaces, join, parts, subspace
from sb3_options.upgrade import FORMAT_VERSION, arguments, pickles
from sb3_options.upgrade.weights import upgrade_weights

State = tuple[np.ndarray, ...]
TensorState = tuple[Tensor, ...]
SelfPolicy = TypeVar("SelfPolicy", bound="StatefulPolicy")


def _without(hidden: spaces.Dict, space: Any) -> spaces.Dict:
    if len(hidden) == len(space):
        raise ValueError("privileged_keys names every key, which leaves the policy nothing to act on. Leave some out.")
    return spaces.Dict([(key, part) for key, part in space.items() if key not in hidden.spaces])


def _check_averages(policy: Any, *_: Any) -> None:
    policy.upkeep.check_averages()


class StatefulPolicy(BasePolicy):
    """Acting, ``predict`` and saving, around the parts that a subclass adds in :meth:`_build_parts`.

    Its state is the controller's, followed by the belief's. The parts' networks can be read as attributes of the policy,
    such as ``policy.actor`` and ``policy.features_extractor``.

    :param activation_fn: The activation of hidden layers.
    :param features_extractor_class: By default the policy's name and the observation space decide.
    :param features_extractor_kwargs: Passed to the features extractor.
    :param normalize_images: Divide images by 255.
    :param normalize_observations: Standardise ``Box`` observations other than images by running statistics.
        These are left as they are while a ``VecNormalize`` normalises observations.
    :param subtract_background: Subtract the running mean image, and scale up what is left. It is for small things on a
        still scene. A channel that is all zero counts as a missing frame, and stays zero. ``"auto"`` does so for
        the patch encoder.
    :param image_encoder: Unless ``features_extractor_class`` is given: ``"patches"``, or SB3's ``"nature"`` CNN.
    :param privileged_keys: Keys of a ``Dict`` observation that only the critics see. The policy acts without them.
    :param predict_with_target: ``predict`` acts on an average of the recent weights. With ``False``, actions that are drawn
        come from the latest weights, as in training.
    :param layer_norm: Use LayerNorm in the first hidden layer of scalar critics.
    :param n_critics: The number of twins in each critic. A Q-network that acts by itself has one by default.
    :param optimizer_class: Adam and AdamW run fused.
    :param optimizer_kwargs: Passed to the optimiser.
    :param use_novelty: Add an explorer, which is paid for novelty. It runs some training episodes while the return stalls.
    """

    #: Whether a simple space is taken for an image. ``None`` goes by the space.
    expects_images: ClassVar[bool | None] = False

    net_arch: dict[str, list[int]]
    encoder: Encoder
    belief: Belief | None
    controller: Controller
    average: AveragedWeights | None
    explorer: Explorer | None
    #: Those of the ``VecNormalize`` whose observations the policy is given: empty if none, ``None`` if they are unknown.
    vec_normalize_statistics: Statistics | None

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        activation_fn: type[nn.Module] = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        normalize_observations: bool = True,
        layer_norm: bool = True,
        n_critics: int = 2,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        privileged_keys: list[str] | None = None,
        subtract_background: bool | str = "auto",
        predict_with_target: bool | None = None,
        use_novelty: bool = True,
        image_encoder: str = "patches",
    ) -> None:
        check_spaces(observation_space, action_space)
        if th.get_default_dtype() != th.float32:
            raise ValueError(
                f"Torch's default dtype is {th.get_default_dtype()}, but these networks and buffers are float32. "
                "Call torch.set_default_dtype(torch.float32) first."
            )
        hidden = None if privileged_keys is None else subspace("privileged_keys", privileged_keys, observation_space)
        layout = ObservationLayout(observation_space if hidden is None else _without(hidden, observation_space))
        for name, value, base in (
            ("activation_fn", activation_fn, nn.Module),
            ("features_extractor_class", features_extractor_class or FlattenExtractor, nn.Module),
            ("optimizer_class", optimizer_class, th.optim.Optimizer),
        ):
            if not (isinstance(value, type) and issubclass(value, base)):
                raise checks.refuse(name, value, f"a subclass of {base.__module__}.{base.__name__}")
        if list(activation_fn().parameters()):
            raise checks.refuse("activation_fn", activation_fn, "free of parameters, which twin critics would share")
        self.image_encoder = checks.choice("patches", "nature")("image_encoder", image_encoder)
        features_extractor_class = features_extractor_class or choose_extractor(
            layout, self.expects_images, self.image_encoder
        )
        #: Whether images go through the patch encoder, for which some other defaults differ.
        self.reads_patches = features_extractor_class in (PatchExtractor, CombinedPatchExtractor)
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
        # SB3's placeholder would hide the encoder's.
        del self.features_extractor
        #: The layout of whole observations, and of the parts that the policy acts on.
        self.layout, self.acting_layout = ObservationLayout(observation_space), layout
        self.head, self.activation_fn, self.privileged_keys = make_head(action_space), activation_fn, privileged_keys
        self.normalize_observations = checks.flag("normalize_observations", normalize_observations)
        if subtract_background == "auto":
            subtract_background = self.reads_patches and layout.has_images
        self.subtract_background = checks.flag("subtract_background", subtract_background)
        if self.subtract_background and not self.layout.has_images:
            raise ValueError(f"subtract_background=True needs uint8 images, and {observation_space} has none. Leave it out.")
        self.layer_norm = checks.flag("layer_norm", layer_norm)
        self.predict_with_target = checks.optional(checks.flag)("predict_with_target", predict_with_target)
        self.vec_normalize_statistics = {}
        self.n_critics = checks.whole(1, 100)("n_critics", n_critics)
        extractor = (features_extractor_class, self.features_extractor_kwargs)
        preprocessing = (self.normalize_images, self.normalize_observations, self.subtract_background)
        self.encoder = Encoder(layout, *extractor, *preprocessing)
        if hidden is not None:
            for_critics = choose_extractor(ObservationLayout(hidden), None, self.image_encoder)
            self.encoder.add_privileged(Encoder(ObservationLayout(hidden), for_critics, {}, *preprocessing))
        self.belief = None
        self._build_parts()
        self.average, self.explorer = self._make_average(), None
        self.use_novelty = checks.flag("use_novelty", use_novelty)
        if self.use_novelty:
            n_features = (self.belief or self.encoder).size
            has_memory = self.belief is not None and self.belief.memory.state_size > 0
            self.explorer = Explorer(n_features, layout, self.head, self._layers(), has_memory)
        self.optimizer = make_optimizer(self, optimizer_class, self.optimizer_kwargs, lr_schedule(1))
        self.upkeep = Upkeep(self)
        for register in (self.register_state_dict_pre_hook, self.register_load_state_dict_pre_hook):
            register(_check_averages)
        self.register_load_state_dict_post_hook(_check_averages)

    @abstractmethod
    def _build_parts(self) -> None:
        """Add the controller, any belief, and any other network that is to be trained and saved."""

    def _make_average(self) -> AveragedWeights | None:
        paths = [f"controller.{name}" for name in self.controller.acting_networks()]
        of_belief = [] if self.belief is None else [f"belief.{name}" for name in self.belief.acting_networks()]
        window = Q_WINDOW if isinstance(self.controller, QController) else WINDOW
        shared = ["encoder.preprocessor", "encoder.features_extractor", *of_belief]
        return AveragedWeights(self, paths + shared, window) if paths else None

    def averaged(self: SelfPolicy) -> SelfPolicy:
        """A view of this policy that acts on its averaged weights, if it has any."""
        return self if self.average is None else self.average.acting_for(self)

    def update_statistics(self, steps: DistinctSteps, weight: int, of_observations: bool) -> None:
        """Take a sample of the replay buffer into the running statistics, as ``weight`` batches."""
        if of_observations:
            self.encoder.update_statistics(steps.observations, weight)
        if self.belief is not None and self.belief.changes is not None:
            self.belief.changes.update(steps.observations, steps.next_observations, weight)
        if self.explorer is not None:
            # No step starts from a terminal observation, so among those that steps start from it would stay novel for ever.
            self.explorer.remember(self.encoder.preprocessor(steps.next_observations))

    def part_holding(self, name: str) -> str | None:
        """The part that has a network, parameter or buffer of this name, unless the policy has one itself."""
        for label in (None, "encoder", "belief", "controller"):
            part = self if label is None else self._modules.get(label)
            if part is not None and any(name in table for table in (part._modules, part._parameters, part._buffers)):
                return label
        return None

    def _layers(self) -> Layers:
        hidden = (self.net_arch, self.activation_fn, self.n_critics, self.layer_norm)
        # With wide gaps, an agent that has yet to learn its image encoder settles on a few actions and stays there.
        return Layers(*hidden, self.encoder.privileged_size, wide_gaps=not self.acting_layout.has_images)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or (part := self.part_holding(name)) is None:
                raise
            return getattr(self._modules[part], name)

    @property
    def network_parameters(self) -> list[Tensor]:
        """The optimiser's parameters, but for the tuned coefficients."""
        return self.upkeep.network_parameters

    def set_training_mode(self, mode: bool) -> None:
        # Assigning to a module is slow, and this runs twice a step.
        vars(self)["training"] = mode
        self.upkeep.set_training_mode(mode)

    def initial_state(self, n_envs: int) -> State:
        """The state at an episode's start: arrays with the env index first."""
        return (*self.controller.initial_state(n_envs), *(() if self.belief is None else self.belief.initial_state(n_envs)))

    def perceive(self, observation: TensorObservation, state: TensorState) -> tuple[Tensor, Tensor | None]:
        """What the controller acts on, and the next recurrent state if there is a belief."""
        inputs = self.encoder.preprocessor(observation)
        features = self.encoder.features_extractor(inputs)
        return (features, None) if self.belief is None else self.belief.step(observation, inputs, features, *state[-2:])

    def step(
        self,
        observation: TensorObservation,
        state: TensorState,
        deterministic: bool,
        action_masks: Tensor | None = None,
        **controls: Any,
    ) -> tuple[Tensor, TensorState]:
        """Act once on a batch. Return the actions (scaled to [-1, 1], or indices from 0) and the next state."""
        features, memory = self.perceive(observation, state)
        actions, next_state = self.controller.act(features, state, deterministic, action_masks, **controls)
        return actions, next_state if memory is None else (*next_state, memory, actions.clone())

    def follow(self, observation: TensorObservation, state: TensorState) -> TensorState:
        """The next state where someone else acts. :meth:`with_action` completes it."""
        memory = self.perceive(observation, state)[1]
        return state if memory is None else (*state[:-2], memory, state[-1])

    def explorer_actions(self, observation: TensorObservation, state: TensorState, action_masks: Tensor | None) -> Tensor:
        assert self.explorer is not None
        return self.explorer.act(self.perceive(observation, state)[0], observation, action_masks)

    def amend_actions(
        self, actions: np.ndarray, observation: Any, state: State, action_masks: np.ndarray | None
    ) -> np.ndarray:
        """The last word on what :meth:`step` chose, for code that works on arrays and cannot be traced."""
        return actions

    def with_action(self, state: State, actions: np.ndarray) -> State:
        """The state after executing ``actions`` instead of those that :meth:`step` chose."""
        return state if self.belief is None else (*state[:-1], actions)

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
        **controls: Any,
    ) -> tuple[np.ndarray, State]:
        tensors, tensor_state, vectorized = self._inputs(observation, state, episode_start)
        action_masks = ambient_masks() if action_masks is None else action_masks
        masks = None if action_masks is None else check_masks(action_masks, self.action_space, len(tensor_state[0]))
        acting = self.averaged() if deterministic or self.predict_with_target is not False else self
        actions, after = acting.step(
            tensors, tensor_state, deterministic, None if masks is None else self.to_tensor(masks), **controls
        )
        next_state = tuple(part.cpu().numpy() for part in after)
        env_actions = self.to_env_actions(self.amend_actions(actions.cpu().numpy(), observation, next_state, masks))
        return env_actions if vectorized else env_actions.squeeze(0), next_state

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
        if self.privileged_keys and isinstance(observation, dict):
            observation = {key: part for key, part in observation.items() if key not in self.privileged_keys}
        batch, vectorized = self.acting_layout.batch(observation)
        return join({key: self.to_tensor(part) for key, part in batch.items()}, self.observation_space), vectorized

    def to_tensor(self, array: np.ndarray) -> Tensor:
        tensor, like = th.from_numpy(np.array(array, order="C")), self.network_parameters[0]
        return tensor if like.is_cpu else tensor.to(like.device)

    def to_env_actions(self, actions: np.ndarray) -> np.ndarray:
        """Turn a batch of actions from :meth:`step` into what the env takes."""
        return self.head.to_env_array(actions)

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

    def load_from_vector(self, vector: np.ndarray) -> None:
        self.upkeep.check_averages()
        super().load_from_vector(vector)

    def save(self, path: PathOrFile) -> None:
        """Save the policy on its own. An existing file is replaced only by a whole one."""
        contents: dict[str, Any] = {"state_dict": self.state_dict(), "data": self._get_constructor_parameters()}
        contents["vec_normalize_statistics"] = self.vec_normalize_statistics
        with atomic_write(path) as file:
            th.save({**contents, "format_version": FORMAT_VERSION}, file, pickle_module=cloudpickle)

    @classmethod
    def load(cls: type[SelfPolicy], path: PathOrFile, device: th.device | str = "auto") -> SelfPolicy:
        """Load a policy that :meth:`save` wrote. The file is a pickle: open only those you trust."""
        try:
            saved = th.load(find_file(path, ""), map_location=get_device(device), pickle_module=pickles, weights_only=False)
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise ValueError(f"{path} is truncated, damaged or not a saved policy ({error}). Use another copy.") from error
        version = saved.get("format_version") if isinstance(saved, dict) else None
        check_version("policy", version, FORMAT_VERSION, path)
        version, weights = saved["format_version"], saved["state_dict"]
        stored = saved["data"] | arguments.changed_policy_arguments(saved["data"], version)
        policy = cls(**(arguments.added_policy_arguments(cls, version, weights) | stored))
        if version < FORMAT_VERSION:
            weights = upgrade_weights(weights, version, policy)
            saved["vec_normalize_statistics"] = arguments.vec_normalize_statistics(weights)
        policy.load_state_dict(weights)
        policy.vec_normalize_statistics = saved["vec_normalize_statistics"]
        return policy.to(get_device(device))
