"""The policies of agents with memory: an encoder, a belief, and a Q-network or an actor with critics."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import Schedule

from sb3_options.common.policy import State, StatefulPolicy
from sb3_options.networks import categorical
from sb3_options.networks.beliefs import Belief
from sb3_options.networks.changes import Changes
from sb3_options.networks.controllers import ActorCritic, QController, SoftController
from sb3_options.networks.echo import Echo, echoed_keys
from sb3_options.networks.patches import CombinedPatchExtractor
from sb3_options.support import checks


class RecurrentPolicy(StatefulPolicy):
    """A policy that acts on a belief about the hidden state. Its state is ``(recurrent state, previous action)``.

    The previous action is an index from 0 (-1 at an episode's start), or scaled to [-1, 1] (0 at the start).

    :param net_arch: The widths of the layers after the belief: a list, or for ``Box`` actions ``dict(pi=..., qf=...)``.
        By default ``[64, 64]``, or ``[256]`` with the patch encoder, or VMOC's with a categorical critic.
    :param rnn_type: ``"gru"``, ``"lstm"``, or ``None`` for no memory.
    :param hidden_size: The width of the recurrent core, and of the layer that feeds it. ``"auto"`` is 64, or 128 for
        the patch encoder.
    :param use_previous_action: Feed the previous action to the core beside the observation.
    :param critic_type: ``"categorical"`` predicts a distribution over returns, with normalised layers in the critics and
        the actor. ``"scalar"`` predicts their mean. ``"auto"`` is the first for ``Box`` actions.
    :param echo: Keep a fixed linear memory of the observations beside the core, for long delays. ``"auto"`` does so where
        there is a memory, for the parts of the observation that have up to 64 numbers.
    :param use_changes: Give the core each vector's change since the step before, and let the actor and the critics see
        the observation and that change beside the core's output. ``"auto"`` does so where there are vectors and a memory.
    :param center_grids: Subtract the running mean from grids, and let the actor and the critics see them beside the core's
        output. A grid is a ``MultiDiscrete``, a ``MultiBinary``, or a ``Box`` of three or more axes that is no image, with
        over 64 numbers. ``"auto"`` does so where observations are normalised, unless the features extractor is your own.
    :param kwargs: See :class:`~sb3_options.common.policy.StatefulPolicy`. The algorithm passes ``ent_coef`` itself.
    """

    belief: Belief
    controller: SoftController

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        rnn_type: str | None = "gru",
        hidden_size: int | str = "auto",
        use_previous_action: bool = True,
        ent_coef: float | str = "auto",
        critic_type: str = "auto",
        echo: bool | str = "auto",
        use_changes: bool | str = "auto",
        center_grids: bool | str = "auto",
        **kwargs: Any,
    ) -> None:
        self.critic_type = categorical.choose_critic(critic_type, action_space, kwargs.get("layer_norm", True))
        self._given_sizes = net_arch, hidden_size
        self.rnn_type = checks.optional(checks.choice("gru", "lstm"))("rnn_type", rnn_type)
        self.use_previous_action = checks.flag("use_previous_action", use_previous_action)
        self.ent_coef = ent_coef
        self.echo = checks.auto_or(checks.flag)("echo", echo)
        self.use_changes = checks.auto_or(checks.flag)("use_changes", use_changes)
        self.center_grids = checks.auto_or(checks.flag)("center_grids", center_grids)
        for name in ("echo", "use_changes"):
            if getattr(self, name) is True and self.rnn_type is None:
                raise ValueError(f"{name}=True remembers observations, but rnn_type=None means no memory. Change one of them.")
        # A Q-network is its own policy, so it cannot be shown more than the policy.
        self._acts_on_values = not isinstance(action_space, spaces.Box) and not kwargs.get("privileged_keys")
        # The lower of two values is a cost at every step, which can outweigh the gaps between actions.
        kwargs.setdefault("n_critics", 1 if self._acts_on_values else 2)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _build_parts(self) -> None:
        net_arch, hidden_size = self._given_sizes
        width, after_belief = (128, [256]) if self.reads_patches else (64, [64, 64])
        sizes = categorical.ARCHITECTURE if self.critic_type == "categorical" else dict.fromkeys(("pi", "qf"), after_belief)
        self.net_arch = checks.architecture(net_arch, sizes)
        self.hidden_size = checks.width("hidden_size", width if hidden_size == "auto" else hidden_size)
        if self.use_changes == "auto":
            self.use_changes = bool(self.rnn_type and self.acting_layout.vector_sizes)
        if self.echo == "auto":
            self.echo = bool(self.rnn_type and echoed_keys(self.acting_layout))
        self._center_grids()
        self.belief = self._make_belief()
        layers = self._layers()._replace(categorical=self.critic_type == "categorical")
        controller_class = QController if self._acts_on_values else ActorCritic
        self.controller = controller_class(self.belief.size, self.head, layers, self.ent_coef)

    def _center_grids(self) -> None:
        grids = self.acting_layout.grid_shapes
        if self.center_grids == "auto":
            flattens = self.features_extractor_class in (FlattenExtractor, CombinedExtractor, CombinedPatchExtractor)
            self.center_grids = bool(grids) and flattens and self.normalize_observations
        if self.center_grids:
            if not grids:
                raise ValueError(f"center_grids=True needs a grid, and {self.acting_layout.space} has none. Leave it out.")
            self.encoder.preprocessor.subtract_means(grids)

    def _shows_features(self) -> bool:
        """Images and grids are learnt sooner if the values' gradient need not pass through the core."""
        return self.reads_patches or self.center_grids is True

    def _make_belief(self, belief_class: type[Belief] = Belief) -> Any:
        changes = Changes(self.acting_layout) if self.use_changes else None
        echo = Echo(self.acting_layout, self.hidden_size) if self.echo else None
        core = (self.hidden_size, self.rnn_type, self.use_previous_action, self.activation_fn)
        return belief_class(self.encoder.size, self.head, *core, changes, echo, self._shows_features())

    @th.no_grad()
    def belief_at(self, observation: Any, state: State | None = None, episode_start: np.ndarray | None = None) -> np.ndarray:
        """What the policy acts on: (size,), or (envs, size) for a batch. The arguments are those of ``predict``."""
        tensors, tensor_state, vectorized = self._inputs(observation, state, episode_start)
        beliefs = self.averaged().perceive(tensors, tensor_state)[0]
        return (beliefs if vectorized else beliefs[0]).cpu().numpy()

    @th.no_grad()
    def q_values(self, observation: Any, state: State | None = None, episode_start: np.ndarray | None = None) -> np.ndarray:
        """Each discrete action's soft value, in units of return: (actions,), or (envs, actions) for a batch.

        The arguments are those that ``predict`` would get at this step.
        """
        if not isinstance(self.controller, QController):
            raise ValueError(
                "q_values gives the values that a Q-network acts on, so it needs Discrete actions and no privileged_keys."
            )
        tensors, tensor_state, vectorized = self._inputs(observation, state, episode_start)
        averaged: Any = self.averaged()
        values = averaged.controller.q_values(averaged.perceive(tensors, tensor_state)[0])
        return (values if vectorized else values[0]).cpu().numpy()


class CnnPolicy(RecurrentPolicy):
    """The policy for images."""

    expects_images = True


class MultiInputPolicy(RecurrentPolicy):
    """The policy for ``Dict`` observations, or any others: images are encoded, and the rest is flattened."""

    expects_images = None
