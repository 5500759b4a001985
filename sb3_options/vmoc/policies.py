"""VMOC's policies: an encoder and an option controller."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from sb3_options.common.forcing import PolicyWithOptions
from sb3_options.common.policy import State, TensorState
from sb3_options.networks import categorical
from sb3_options.networks.beliefs import Belief
from sb3_options.networks.controllers import Layers
from sb3_options.networks.encoder import Encoder
from sb3_options.networks.normalization import Preprocessor
from sb3_options.replay.views import DistinctSteps
from sb3_options.support import checks
from sb3_options.support.spaces import ObservationLayout, TensorObservation, join, map_parts, parts, subspace
from sb3_options.svqn.predictor import WIDTH, Predictor
from sb3_options.vmoc.controller import OptionActorCritic, OptionController
from sb3_options.vmoc.skills import fixed
from sb3_options.vmoc.skills.objectives import LARGEST_RETURN
from sb3_options.vmoc.skills.repertoire import Chooser, Skills
from sb3_options.vmoc.skills.space import N_DIMENSIONS, SkillSpace

_DEFAULT_ARCHITECTURE = {"pi": [256, 256], "qf": [256, 256], "option_pi": [64, 64], "option_qf": [128, 128]}
_HIDDEN_SIZE = 64


class MlpOptionPolicy(PolicyWithOptions):
    """VMOC's policy for vector observations. Its state is ``(running option,)``, -1 before the first step.

    :param net_arch: A list of widths for the action policy and the action critic, or a dict with some of the keys
        ``pi``, ``qf``, ``option_qf`` and, for territories, ``option_pi``.
    :param embedding_dim: The size of an option's embedding.
    :param share_features_extractor: Use one features extractor, trained by the critics, for the policies too.
    :param critic_type: ``"categorical"`` predicts a distribution over returns, with normalised layers in the action critic
        and the action policy. ``"scalar"`` predicts their mean. ``"auto"`` is the first for ``Box`` actions.
    :param option_type: With ``"skills"``, option 0 learns the task and the others learn to move in directions of their own.
        With ``"territories"``, all learn the task, each in its own states. ``"auto"`` is the first, but
        options with memory can only be the second.
    :param option_keys: The keys of a ``Dict`` observation that the skills see. By default all.
    :param rnn_type: ``"gru"`` or ``"lstm"`` gives the options a memory, which the critics and a predictor train. They then
        have territories, one features extractor serves all, and the state goes on as SVQN's is.
    :param hidden_size: The memory's size; by default 64.
    :param kwargs: See :class:`~sb3_options.common.policy.StatefulPolicy`. VMOC passes the remaining arguments itself.
    """

    controller: OptionActorCritic
    #: With skills, the controller is option 0 alone.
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
        self.option_type = self.option_type.replace("auto", "territories" if rnn_type else "skills")
        self.option_keys = option_keys
        self.rnn_type = checks.optional(checks.choice("gru", "lstm"))("rnn_type", rnn_type)
        self.hidden_size = rnn_type and checks.width("hidden_size", _HIDDEN_SIZE if hidden_size is None else hidden_size)
        if rnn_type is None and hidden_size is not None:
            raise ValueError("hidden_size has no effect without memory. Set rnn_type='gru', or leave it out.")
        if rnn_type is not None and self.option_type == "skills":
            raise ValueError("Skills act on observations, so options with memory need option_type='territories'.")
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
            self.controller = self._make_controller(self.belief.size, self.n_options)
            self.predictor = Predictor(self.acting_layout, self.belief.size + self.head.size, WIDTH, self.activation_fn)
            return
        self.encoder.add_critic_extractor(self.share_features_extractor)
        if self.option_type == "territories" or self.n_choices == 1:
            self.controller = self._make_controller(self.encoder.size, self.n_options)
        else:
            self.controller = self._make_controller(self.encoder.size, 1)
            # Where the skills stay idle, the run is then the very one that a single option gives with this seed.
            with th.random.fork_rng(devices=[]):
                self._build_skills()
        self.encoder.preprocessor.damp_spikes()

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

    def _make_controller(self, n_features: int, n_options: int) -> OptionActorCritic:
        shared = (n_features, self.head, self._layers(), self.ent_coef, n_options, self.embedding_dim)
        if self.option_type == "skills":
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
        task_only: bool = False,
    ) -> tuple[Tensor, TensorState]:
        """As ``StatefulPolicy.step``. A fixed option's action is left to :meth:`amend_actions`.

        :param options: Run these: one for all rows, or one for each. Where one is negative, the policy chooses.
        :param task_only: With skills, run option 0 without looking at the others.
        """
        if self.skills is None or self.chooser is None or task_only:
            return super().step(observation, state, deterministic, action_masks, options=options)
        features = self.encoder(observation)
        chosen = self.chooser(features if self.chooser_encoder is None else self.chooser_encoder(observation), state[0])
        options = chosen if options is None else th.where(options < 0, chosen, options)
        of_skills = self.skills.action_outputs(observation, options.clamp(max=self.n_options - 1))
        outputs = th.where(options[:, None] == 0, self.controller.outputs(features), of_skills)
        return self.head.act(outputs, deterministic, action_masks), (options,)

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
        """The parameters and statistics that decide what the options do. With skills, the controller's is option 0."""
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
        if self.chooser is None:
            values = self.controller.soft_option_values(features, actor_features) * self.controller.value_unit()
        elif self.chooser.is_active == 1:
            values = self.chooser.values(actor_features).mean(0) * self.chooser.value_unit()
        else:
            values = th.stack([self._value_of_one_step(observation, features, k) for k in range(self.n_choices)], dim=1)
        return (values if vectorized else values[0]).cpu().numpy()

    def _value_of_one_step(self, observation: Any, features: Tensor, option: int) -> Tensor:
        """Until the chooser has learnt, option 0 takes over after any option's first step."""
        tensors, state, _ = self._inputs(observation, None, None)
        chosen, (options,) = self.averaged().step(tensors, state, True, options=th.full_like(state[0], option))
        actions = self.to_tensor(self.amend_actions(chosen.cpu().numpy(), observation, (options.cpu().numpy(),), None))
        return self.controller.value_of(features, actions) * self.controller.value_unit()


class CnnOptionPolicy(MlpOptionPolicy):
    """VMOC's policy for images, with the Nature CNN."""

    default_extractor = NatureCNN


class MultiInputOptionPolicy(MlpOptionPolicy):
    """VMOC's policy for ``Dict`` observations, or any others: images go through a CNN, and the rest is flattened."""

    default_extractor = None
