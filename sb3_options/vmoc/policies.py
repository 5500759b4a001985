"""VMOC's policies: an encoder and an option controller."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from sb3_options.common.forcing import PolicyWithOptions
from sb3_options.common.policy import State, TensorState
from sb3_options.networks import categorical
from sb3_options.networks.beliefs import Belief
from sb3_options.networks.controllers import Layers
from sb3_options.networks.encoder import Encoder
from sb3_options.networks.normalization import Preprocessor
from sb3_options.networks.option_heads import unless_forced
from sb3_options.replay.views import DistinctSteps
from sb3_options.support import checks
from sb3_options.support.spaces import ObservationLayout, TensorObservation, join, map_parts, parts, subspace
from sb3_options.svqn.predictor import WIDTH, Predictor
from sb3_options.vmoc.controller import OptionActorCritic, OptionController
from sb3_options.vmoc.skills import fixed
from sb3_options.vmoc.skills.objectives import LARGEST_RETURN
from sb3_options.vmoc.skills.repertoire import Chooser, Skills
from sb3_options.vmoc.skills.space import N_DIMENSIONS, SkillSpace

_DEFAULT_ARCHITECTURE = {"pi": [128, 128], "qf": [128, 128], "option_pi": [64, 64], "option_qf": [128, 128]}
_HIDDEN_SIZE = 64


class MlpOptionPolicy(PolicyWithOptions):
    """VMOC's policy for vector observations. Its state is ``(running option,)``, -1 before the first step.

    :param net_arch: A list of widths for the action policy and the action critic, or a dict with some of the keys
        ``pi``, ``qf``, ``option_pi`` and ``option_qf``. Each is ``[128, 128]`` by default, but ``option_pi`` is
        ``[64, 64]``, and a categorical ``qf`` has a third layer.
    :param embedding_dim: The size of an option's embedding.
    :param share_features_extractor: Use one features extractor, trained by the critics, for the policies too.
    :param critic_type: ``"categorical"`` predicts a distribution over returns, with normalised layers in the action critic
        and the action policy. ``"scalar"`` predicts their mean. ``"auto"`` is the first for ``Box`` actions.
    :param option_type: With ``"territories"``, each option learns the task in states of its own, as in the paper. With
        ``"skills"``, which ``"auto"`` is, options 1 and up also learn to move in a direction of their own.
    :param task_options: With skills, 1 leaves the task to option 0 alone. By default every option learns it.
    :param option_keys: The keys of a ``Dict`` observation that the skills see. By default all.
    :param rnn_type: ``"gru"`` or ``"lstm"`` gives the options a memory, which the critics and a predictor train. One features
        extractor then serves all, and the state goes on as SVQN's is. The skills have no memory.
    :param hidden_size: The memory's size; by default 64.
    :param kwargs: See :class:`~sb3_options.common.policy.StatefulPolicy`. VMOC passes the remaining arguments itself.
    """

    controller: OptionActorCritic
    skills: Skills | None
    chooser: Chooser | None
    #: In a view with averaged weights, the latest encoder. The chooser has no average, and needs that.
    chooser_encoder: Encoder | None = None

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        embedding_dim: int = 40,
        share_features_extractor: bool = False,
        n_options: int = 4,
        ent_coef: float | str = "auto",
        option_ent_coef: float | str = "auto",
        mi_coef: float | str = "auto",
        switch_cost: float | str = "auto",
        critic_type: str = "auto",
        option_type: str = "auto",
        task_options: int | None = None,
        option_keys: list[str] | None = None,
        fixed_options: list[fixed.FixedOption] | None = None,
        rnn_type: str | None = None,
        hidden_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.critic_type = categorical.choose_critic(critic_type, action_space, kwargs.get("layer_norm", True))
        sizes = categorical.ARCHITECTURE if self.critic_type == "categorical" else {}
        self.net_arch = checks.architecture(net_arch, _DEFAULT_ARCHITECTURE | sizes)
        self.embedding_dim = checks.width("embedding_dim", embedding_dim)
        self.share_features_extractor = checks.flag("share_features_extractor", share_features_extractor)
        self.n_options, self.fixed_options = n_options, fixed.as_functions("fixed_options", fixed_options)
        fixed.check_spaces(self.fixed_options, action_space)
        #: The number of options, learnt and fixed.
        self.n_choices = n_options + len(self.fixed_options)
        self.option_type = checks.choice("auto", "skills", "territories")("option_type", option_type)
        self.option_type = self.option_type.replace("auto", "skills")
        self.task_options = n_options if task_options is None else checks.whole(1)("task_options", task_options)
        if self.task_options not in ({n_options, 1} if self.option_type == "skills" else {n_options}):
            raise checks.refuse("task_options", task_options, f"n_options={n_options} or, with skills, 1")
        #: How many numbers a replay buffer needs, in which skills follow the task's options.
        self.n_stored_options = self.task_options + (self.n_choices - 1) * (self.option_type == "skills")
        self.option_keys = option_keys
        self.rnn_type = checks.optional(checks.choice("gru", "lstm"))("rnn_type", rnn_type)
        self.hidden_size = rnn_type and checks.width("hidden_size", _HIDDEN_SIZE if hidden_size is None else hidden_size)
        if rnn_type is None and hidden_size is not None:
            raise ValueError("hidden_size has no effect without memory. Set rnn_type='gru', or leave it out.")
        has_skills = self.option_type == "skills" and n_options > 1
        if (self.fixed_options and self.option_type != "skills") or (option_keys is not None and not has_skills):
            raise ValueError("fixed_options needs option_type='skills', and option_keys needs skills: n_options above 1 too.")
        self.ent_coef, self.option_ent_coef, self.mi_coef, self.switch_cost = ent_coef, option_ent_coef, mi_coef, switch_cost
        #: The parameters that :meth:`freeze_options` has stopped, as opposed to those that were frozen before.
        self._frozen: list[Tensor] = []
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _build_parts(self) -> None:
        self.skills = self.chooser = None
        if isinstance(self.hidden_size, int):
            self.belief = Belief(self.encoder.size, self.head, self.hidden_size, self.rnn_type, True, self.activation_fn)
            self.controller = self._make_controller(self.belief.size)
            self.predictor = Predictor(self.acting_layout, self.belief.size + self.head.size, WIDTH, self.activation_fn)
        else:
            self.encoder.add_critic_extractor(self.share_features_extractor)
            self.controller = self._make_controller(self.encoder.size)
            self.encoder.preprocessor.damp_spikes()
        if self.option_type == "skills" and self.n_choices > 1:
            self._build_skills()

    def _build_skills(self) -> None:
        space = SkillSpace(ObservationLayout(self.option_space()))
        # The skills' rewards are not in the task's units, and owe nothing to privileged keys.
        layers = self._layers()._replace(n_privileged=0)
        learner = OptionActorCritic(space.size + N_DIMENSIONS, self.head, layers, "auto", 1, self.embedding_dim)
        if learner.is_categorical:
            learner.largest_return.fill_(LARGEST_RETURN)
        self.skills, self.chooser = Skills(space, learner, self.n_options), Chooser(self.encoder.size, self.n_choices, layers)

    def _layers(self) -> Layers:
        return super()._layers()._replace(categorical=self.critic_type == "categorical")

    def _make_controller(self, n_features: int) -> OptionActorCritic:
        shared = (n_features, self.head, self._layers(), self.ent_coef, self.task_options, self.embedding_dim)
        if self.option_type == "skills" and self.task_options == 1:
            return OptionActorCritic(*shared)
        return OptionController(*shared, self.option_ent_coef, self.mi_coef, self.switch_cost)

    def averaged(self) -> "MlpOptionPolicy":
        view = super().averaged()
        if self.skills is not None:
            vars(view).update(skills=self.skills.average.acting_for(self.skills), chooser_encoder=self.encoder)
        return view

    def update_statistics(self, steps: DistinctSteps, weight: int, of_observations: bool) -> None:
        super().update_statistics(steps, weight, of_observations)
        if self.belief is not None:
            self.predictor.update_statistics(steps, None, weight)

    def option_space(self) -> spaces.Space:
        """What the skills see of an observation."""
        seen = self.acting_layout.space
        return seen if self.option_keys is None else subspace("option_keys", self.option_keys, seen)

    def step(  # type: ignore[override]
        self,
        observation: TensorObservation,
        state: TensorState,
        deterministic: bool,
        action_masks: Tensor | None = None,
        options: Tensor | None = None,
        use_chooser: Tensor | bool | None = None,
    ) -> tuple[Tensor, TensorState]:
        """As ``StatefulPolicy.step``. A fixed option's action is left to :meth:`amend_actions`.

        :param options: Run these, as skills from 1 on: one for all rows, or one for each. A negative one forces nothing.
        :param use_chooser: For each row, whether the chooser picks among the skills, or else the option policy among the
            task's options. By default the chooser does while it is active. ``False`` spares the skills' networks.
        """
        if use_chooser is None and options is None and self.chooser is not None and not th.compiler.is_compiling():
            use_chooser = None if self.chooser.is_active else False
        if self.skills is None or self.chooser is None or use_chooser is False:
            return super().step(observation, state, deterministic, action_masks, options=options)
        use_chooser = self.chooser.is_active == 1 if use_chooser is None else use_chooser
        features, memory = self.perceive(observation, state)
        of_skills = self.chooser((self.chooser_encoder or self.encoder)(observation), state[0])
        chosen = th.where(use_chooser, of_skills, self.controller.choose_options(features, state[0], deterministic))  # type: ignore[arg-type]
        running = unless_forced(chosen, options)
        is_skill = (running > 0) & (use_chooser if options is None else use_chooser | (options >= 0))
        as_skills = self.skills.action_outputs(observation, running.clamp(max=self.n_options - 1))
        outputs = th.where(is_skill[:, None], as_skills, self.controller.outputs(features, running * ~is_skill))
        actions = self.head.act(outputs, deterministic, action_masks)
        return actions, (running,) if memory is None else (running, memory, actions.clone())

    def amend_actions(
        self, actions: np.ndarray, observation: Any, state: State, action_masks: np.ndarray | None
    ) -> np.ndarray:
        for env in np.flatnonzero(state[0] >= self.n_options) if self.fixed_options else ():
            batch, vectorized = parts(observation), self.obs_to_tensor(observation)[1]
            own = join({key: part[env] for key, part in batch.items()}, self.observation_space) if vectorized else observation
            mask = None if action_masks is None else action_masks[env]
            index = state[0][env] - self.n_options
            actions[env] = fixed.run(self.fixed_options, index, own, self.head, mask, self.vec_normalize_statistics)
        return actions

    def option_state(self, with_controller: bool = True, with_skills: bool = True) -> dict[str, Tensor]:
        """The parameters and statistics that decide what the options do. The controller's go with option 0."""
        owners = ("embeddings", "actor", "features_extractor", "preprocessor", "temperature", "embedding", "memory", "count")
        return {
            name: value
            for name, value in self.state_dict(keep_vars=True).items()
            if (
                with_skills
                if name.startswith("skills.")
                else with_controller and name.partition(".")[2].partition(".")[0] in owners
            )
        }

    def preprocessors(self, with_controller: bool = True) -> list[Preprocessor]:
        """Those whose statistics are in :meth:`option_state`."""
        average: Any = self.average
        of_skills = [] if self.skills is None else [self.skills.space.preprocessor]
        return [self.encoder.preprocessor, average.preprocessor] * with_controller + of_skills

    def freeze_options(self, frozen: bool | Sequence[int] = True) -> None:
        """Stop what these options do, or all, from changing, and let the others learn."""
        options = list(frozen if isinstance(frozen, Sequence) else range(self.n_options * frozen))
        if self.skills is not None:
            self.skills.keep([option for option in options if option > 0])
        for parameter in self._frozen:
            parameter.requires_grad_(True)
        self._frozen = [
            value for value in self.option_state(with_skills=False).values() if 0 in options and value.requires_grad
        ]
        for parameter in self._frozen:
            parameter.requires_grad_(False)
        self.upkeep.frozen = set(self.encoder.features_extractor.modules()) if 0 in options else set()

    @th.no_grad()
    def option_values(
        self, observation: Any, state: State | None = None, episode_start: np.ndarray | None = None
    ) -> np.ndarray:
        """Each option's soft value, in units of return: (options,), or (envs, options) for a batch.

        The arguments are those that ``predict`` would get at this step, with any privileged keys.
        """
        tensors, tensor_state, vectorized = self._inputs(observation, state, episode_start)
        features = actor_features = (self if self.belief is None else self.averaged()).perceive(tensors, tensor_state)[0]
        if self.belief is None:
            features = self.encoder.critic_extractor(self.encoder.preprocessor(tensors))
        features = self.encoder.for_critics(features, map_parts(self.to_tensor, self.layout.batch(observation)[0]))
        if self.chooser is not None and self.chooser.is_active == 1:
            values = self.chooser.values(self.encoder(tensors)).mean(0) * self.chooser.value_unit()
        else:
            known = self.task_options if self.chooser is None or self.task_options > 1 else 0
            own = self.controller.soft_option_values(features, actor_features)[:, :known]
            others = [self._value_of_one_step(observation, tensor_state, features, k) for k in range(known, self.n_choices)]
            values = th.column_stack([own, *others]) * self.controller.value_unit()
        return (values if vectorized else values[0]).cpu().numpy()

    def _value_of_one_step(self, observation: Any, state: TensorState, features: Tensor, option: int) -> Tensor:
        """For an option that the task's critics do not know: option 0 takes over after its first step."""
        tensors, forced = self.obs_to_tensor(observation)[0], th.full_like(state[0], option)
        chosen, (options, *_) = self.averaged().step(tensors, state, True, options=forced)
        actions = self.to_tensor(self.amend_actions(chosen.cpu().numpy(), observation, (options.cpu().numpy(),), None))
        return self.controller.value_of(features, actions)


class CnnOptionPolicy(MlpOptionPolicy):
    """VMOC's policy for images."""

    expects_images = True


class MultiInputOptionPolicy(MlpOptionPolicy):
    """VMOC's policy for ``Dict`` observations, or any others: images are encoded, and the rest is flattened."""

    expects_images = None
