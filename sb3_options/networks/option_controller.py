"""The controller that chooses an option, and then an action under it."""

import math
from typing import Any, ClassVar

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_options.networks.categorical import CategoricalCritic, input_gains
from sb3_options.networks.coefficient import Coefficient
from sb3_options.networks.controllers import CategoricalController, Layers, SoftController
from sb3_options.networks.distributions import choose
from sb3_options.networks.heads import ActionHead
from sb3_options.networks.layers import NormalizedTrunk, Trunk, target_of
from sb3_options.networks.option_heads import NO_OPTION, EmbeddingNetwork, OptionActor, OptionCritic, of_option


class OptionController(SoftController):
    """Option embeddings, an action policy, an option policy and their critics. Its state is ``(running option,)``."""

    #: The options' shares of the running agent's recent steps, and how often it has switched. The algorithm fills them in.
    usage: Tensor
    switch_rate: Tensor
    action_critic: Any
    #: The class of the action policy's hidden layers.
    _actor_trunk: ClassVar[type[Trunk]] = Trunk

    def __init__(
        self,
        n_features: int,
        head: ActionHead,
        layers: Layers,
        n_options: int,
        embedding_dim: int,
        *,
        ent_coef: float | str,
        option_ent_coef: float | str,
        mi_coef: float | str,
        switch_cost: float | str,
    ) -> None:
        super().__init__(head, ent_coef)
        self.n_options = n_options
        self.option_temperature = Coefficient(option_ent_coef, initial=0.03, bounds=(1e-4, 3.0))
        self.information_weight = Coefficient(mi_coef, initial=0.7, bounds=(0.7, 10.0))
        self.switch_weight = Coefficient(switch_cost, initial=0.1, bounds=(0.003, 10.0))
        self.register_buffer("usage", th.full((n_options,), 1 / n_options), persistent=False)
        self.register_buffer("switch_rate", th.zeros(()), persistent=False)

        # The last row stands for "no option yet".
        self.embeddings = nn.Parameter(th.randn(n_options + 1, embedding_dim) / embedding_dim**0.5)
        self.actor = EmbeddingNetwork(
            self._actor_trunk(n_features, layers.net_arch["pi"], layers.activation_fn), head.n_outputs, embedding_dim
        )
        self.option_actor = OptionActor(
            Trunk(n_features, layers.net_arch["option_pi"], layers.activation_fn), n_options, embedding_dim
        )
        self.action_critic = self._make_action_critic(n_features + layers.n_privileged + head.n_critic_inputs, layers)
        self.option_critic = self._make_critic(n_features + layers.n_privileged, 1, layers, "option_qf")
        self.action_critic_target = target_of(self.action_critic)
        self.option_critic_target = target_of(self.option_critic)

    def _make_critic(self, n_inputs: int, n_values: int, layers: Layers, name: str) -> OptionCritic:
        hidden = (layers.net_arch[name], layers.activation_fn, layers.layer_norm)
        return OptionCritic(layers.n_critics, n_inputs, self.n_options, n_values, *hidden)

    def _make_action_critic(self, n_inputs: int, layers: Layers) -> nn.Module:
        return self._make_critic(n_inputs, self.head.values_per_state, layers, "qf")

    def coefficients(self) -> dict[str, Coefficient]:
        own = {"option_ent_coef": self.option_temperature, "mi_coef": self.information_weight}
        return super().coefficients() | own | {"switch_cost": self.switch_weight}

    def initial_state(self, n_envs: int) -> tuple[np.ndarray, ...]:
        return (np.full(n_envs, NO_OPTION, dtype=np.int64),)

    def action_outputs(self, features: Tensor) -> Tensor:
        """The action head's inputs under each option: (batch, options, outputs)."""
        return self.actor(features, self.embeddings[:-1])

    def option_logits(self, features: Tensor) -> Tensor:
        """The option policy after each previous option: (batch, options + 1, options)."""
        return self.option_actor(features, self.embeddings)

    def option_values(self, features: Tensor, target: bool = False) -> Tensor:
        """Each option's soft value, in the critics' unit: (twins, batch, options)."""
        return (self.option_critic_target if target else self.option_critic)(features).squeeze(2)

    def soft_option_values(self, features: Tensor, actor_features: Tensor) -> Tensor:
        """What a user is shown of each option's value, in the critics' unit: (batch, options)."""
        return self.option_values(features).amin(0)

    def choose_options(self, features: Tensor, previous_options: Tensor, deterministic: bool = False) -> Tensor:
        if self.n_options == 1:
            return th.zeros_like(previous_options)
        return choose(of_option(self.option_logits(features), previous_options), deterministic)

    def act(
        self,
        features: Tensor,
        state: tuple[Tensor, ...],
        deterministic: bool,
        action_masks: Tensor | None,
        options: Tensor | None = None,
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """:param options: Run these: one for all rows, or one for each. Where one is negative, the option policy chooses."""
        chosen = self.choose_options(features, state[0], deterministic)
        options = chosen if options is None else th.where(options < 0, chosen, options)
        return self.head.act(of_option(self.action_outputs(features), options), deterministic, action_masks), (options,)


class CategoricalOptionController(CategoricalController, OptionController):
    """For ``Box`` actions: the action critic is categorical, and the action policy's layers are normalised."""

    _actor_trunk = NormalizedTrunk

    def _make_action_critic(self, n_inputs: int, layers: Layers) -> nn.Module:
        gains = input_gains(n_inputs - self.head.size, self.head.size) if layers.plain else None
        return CategoricalCritic(
            layers.n_critics, n_inputs, self.n_options, layers.net_arch["qf"], layers.activation_fn, gains
        )

    def _bonus_sizes(self) -> dict[str, float]:
        return super()._bonus_sizes() | {"option_ent_coef": math.log(self.n_options), "switch_cost": self.n_options > 1}

    def soft_option_values(self, features: Tensor, actor_features: Tensor) -> Tensor:
        if self.n_options > 1:
            return super().soft_option_values(features, actor_features)
        # One option needs no option critic, so none is trained.
        actions = self.head.act(self.action_outputs(actor_features)[:, 0], True, None)
        return self.action_critic.values(
            self.head.critic_inputs(features, actions), actions.new_zeros(len(actions), dtype=th.long)
        ).amin(0)
