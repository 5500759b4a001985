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
from sb3_options.networks.averaging import AveragedActor
from sb3_options.networks.beliefs import Belief
from sb3_options.networks.option_controller import CategoricalOptionController, OptionController
from sb3_options.networks.predictor import WIDTH, Predictor
from sb3_options.skills import fixed
from sb3_options.skills.objectives import LARGEST_RETURN
from sb3_options.skills.repertoire import Chooser, Skills
from sb3_options.skills.space import N_DIMENSIONS, SkillSpace
from sb3_options.support import checks
from sb3_options.support.spaces import ObservationLayout, TensorObservation, join, map_parts, parts, subspace

_DEFAULT_ARCHITECTURE = {"pi": [256, 256], "qf": [256, 256], "option_pi": [64, 64], "option_qf": [128, 128]}
_HIDDEN_SIZE = 64


class MlpOptionPolicy(PolicyWithOptions):
    """VMOC's policy for vector observations. Its state is ``(running option,)``, -1 before the first step.

    :param net_arch: A list of widths for the action policy and the action critic, or a dict with some of the keys
        ``pi``, ``qf``, ``option_pi`` and ``option_qf``.
    :param embedding_dim: The size of an option's embedding.
    :param share_features_extractor: Use one features extractor, trained by the critics, for the policies too.
    :param critic_type: ``"categorical"`` predicts a distribution over returns, with normalised layers in the action critic
        and the action policy. ``"scalar"`` predicts their mean. ``"auto"`` is the first for ``Box`` actions,
        unless ``layer_norm`` is off.
    :param option_type: With ``"skills"``, option 0 learns the task and the others learn to move in directions of their own.
        With ``"territories"``, all learn the task, each in its own states. VMOC makes ``"auto"`` the first, unless it is
        given an argument that only the second uses.
    :param option_keys: The keys of a ``Dict`` observation that the skills see. By default all.
    :param rnn_type: ``"gru"`` or ``"lstm"`` gives the options a memory, which the critics and a predictor train. They then
        have territories, one features extractor serves all, and the state goes on as SVQN's is.
    :param hidden_size: The memory's size; by default 64.
    :param kwargs: See :class:`~sb3_options.common.policy.StatefulPolicy`. VMOC passes the remaining arguments itself.
    """

    controller: OptionController
    #: With skills, the controller is option 0 alone.
    skills: Skills | None
    chooser: Chooser | None
    #: Where there is one, option 0's deterministic actions come from it.
    average: AveragedActor | None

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
        self.option_type = checks.choice("auto", "skills", "territories")("option_type", option_type).replace("auto", "skills")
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
        self.skills = self.chooser = self.average = None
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
        if self.has_flat_learner:
            self.encoder.preprocessor.damp_spikes()
            # Old weights would not fit the features of an extractor that has gone on learning.
            if not list(self.encoder.features_extractor.parameters()):
                self.average = AveragedActor(self.encoder, self.controller)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if self.average is not None and f"{prefix}controller.embeddings" in state_dict:
            self.average.fill_in(state_dict, f"{prefix}average.")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    @property
    def has_flat_learner(self) -> bool:
        """Whether one option learns the task, from observations and with a categorical critic."""
        return self.critic_type == "categorical" and self.belief is None and self.controller.n_options == 1

    def _build_skills(self) -> None:
        space = SkillSpace(ObservationLayout(self.option_space()))
        self.skills = Skills(space, self._make_controller(space.size + N_DIMENSIONS, 1, for_task=False), self.n_options)
        self.chooser = Chooser(self.encoder.size, self.n_choices, self._layers())
        if isinstance(self.skills.learner, CategoricalOptionController):
            self.skills.learner.largest_return.fill_(LARGEST_RETURN)

    def _make_controller(self, n_features: int, n_options: int, for_task: bool = True) -> OptionController:
        coefficients = {name: getattr(self, name) for name in ("ent_coef", "option_ent_coef", "mi_coef", "switch_cost")}
        layers = self._layers()._replace(plain=for_task and self.rnn_type is None)
        if not for_task:
            # The skills' rewards are not in the task's units, and owe nothing to privileged keys.
            coefficients["ent_coef"], layers = "auto", layers._replace(n_privileged=0)
        controller_class = CategoricalOptionController if self.critic_type == "categorical" else OptionController
        return controller_class(n_features, self.head, layers, n_options, self.embedding_dim, **coefficients)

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
            if deterministic and self.average is not None:
                outputs = self._task_outputs(observation, self.encoder(observation), deterministic)
                return self.head.act(outputs, deterministic, action_masks), (th.zeros_like(state[0]),)
            return super().step(observation, state, deterministic, action_masks, options=options)
        features = self.encoder(observation)
        chosen = self.chooser(features, state[0])
        options = chosen if options is None else th.where(options < 0, chosen, options)
        of_skills = self.skills.action_outputs(observation, options.clamp(max=self.n_options - 1), deterministic)
        outputs = th.where(options[:, None] == 0, self._task_outputs(observation, features, deterministic), of_skills)
        return self.head.act(outputs, deterministic, action_masks), (options,)

    def _task_outputs(self, observation: TensorObservation, features: Tensor, deterministic: bool) -> Tensor:
        """The action head's inputs under option 0."""
        outputs = self.controller.action_outputs(features)
        if deterministic and self.average is not None:
            outputs = th.where(self.average.count > 0, self.average(observation, self.encoder.features_extractor), outputs)
        return outputs[:, 0]

    def amend_actions(
        self, actions: np.ndarray, observation: Any, state: State, action_masks: np.ndarray | None
    ) -> np.ndarray:
        for env in np.flatnonzero(state[0] >= self.n_options) if self.fixed_options else ():
            batch, vectorized = parts(observation), self.obs_to_tensor(observation)[1]
            own = join({key: part[env] for key, part in batch.items()}, self.observation_space) if vectorized else observation
            mask = None if action_masks is None else action_masks[env]
            actions[env] = fixed.run(self.fixed_options, state[0][env] - self.n_options, own, self.head, mask)
        return actions

    def _controller_state(self) -> dict[str, Tensor]:
        """The parameters and statistics that decide what the controller's options do: with skills, option 0."""
        owners = ("embeddings", "actor", "features_extractor", "preprocessor", "temperature", "embedding", "memory")
        state = self.state_dict(keep_vars=True)
        own = {name: value for name, value in state.items() if name.partition(".")[2].partition(".")[0] in owners}
        return own | ({} if self.average is None else self.average.state_dict(prefix="average."))

    def freeze_options(self, frozen: bool | Sequence[int] = True) -> None:
        """Stop what these options do, or all, from changing, and let the others learn."""
        options = list(frozen if isinstance(frozen, Sequence) else range(self.n_options * frozen))
        if self.skills is not None:
            self.skills.keep([option for option in options if option > 0])
        for parameter in self._frozen:
            parameter.requires_grad_(True)
        self._frozen = [value for value in self._controller_state().values() if 0 in options and value.requires_grad]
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
        features = actor_features = self.perceive(tensors, tensor_state)[0]
        if self.belief is None:
            features = self.encoder.critic_extractor(self.encoder.preprocessor(tensors))
        features = self.encoder.for_critics(features, map_parts(self.to_tensor, self.layout.batch(observation)[0]))
        if self.chooser is None:
            values = self.controller.soft_option_values(features, actor_features) * self.controller.value_unit()
        elif self.chooser.is_active:
            values = self.chooser.values(actor_features).mean(0) * self.chooser.value_unit()
        else:
            values = th.stack([self._value_of_one_step(observation, features, k) for k in range(self.n_choices)], dim=1)
        return (values if vectorized else values[0]).cpu().numpy()

    def _value_of_one_step(self, observation: Any, features: Tensor, option: int) -> Tensor:
        """Until the chooser has learnt, option 0 takes over after any option's first step."""
        tensors, state, _ = self._inputs(observation, None, None)
        chosen, (options,) = self.step(tensors, state, True, options=th.full_like(state[0], option))
        actions = self.to_tensor(self.amend_actions(chosen.cpu().numpy(), observation, (options.cpu().numpy(),), None))
        actions = actions.reshape(len(features), -1)
        values = self.controller.action_critic.values(self.head.critic_inputs(features, actions), th.zeros_like(options))
        return self.head.value_of(values, actions).amin(0) * self.controller.value_unit()


class CnnOptionPolicy(MlpOptionPolicy):
    """VMOC's policy for images, with the Nature CNN."""

    default_extractor = NatureCNN


class MultiInputOptionPolicy(MlpOptionPolicy):
    """VMOC's policy for ``Dict`` observations, or any others: images go through a CNN, and the rest is flattened."""

    default_extractor = None
