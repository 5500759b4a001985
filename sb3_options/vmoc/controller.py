"""The controllers that act under an option, and that choose one."""

import math
from typing import Any

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_options.losses.options import switch_costs
from sb3_options.networks.coefficient import Coefficient
from sb3_options.networks.controllers import ActorCritic, Layers
from sb3_options.networks.distributions import choose, pick
from sb3_options.networks.heads import ActionHead
from sb3_options.networks.layers import Trunk, target_of
from sb3_options.networks.option_heads import NO_OPTION, EmbeddingNetwork, OptionActor, OptionCritic, of_option, unless_forced


class OptionActorCritic(ActorCritic):
    """Option embeddings, and an action policy and an action critic under them. Its state is ``(running option,)``.

    It has no option policy, so by itself it serves a single option.
    """

    def __init__(
        self, n_features: int, head: ActionHead, layers: Layers, ent_coef: float | str, n_options: int, embedding_dim: int
    ) -> None:
        self.n_options, self.embedding_dim = n_options, embedding_dim
        super().__init__(n_features, head, layers, ent_coef)
        # The last row stands for "no option yet".
        self.embeddings = nn.Parameter(th.randn(n_options + 1, embedding_dim) / embedding_dim**0.5)

    def _make_actor(self, trunk: Trunk) -> nn.Module:
        return EmbeddingNetwork(trunk, self.head.n_outputs, self.embedding_dim)

    def _make_critic(self, n_inputs: int, layers: Layers, n_options: int = 1) -> nn.Module:
        if layers.categorical:
            return super()._make_critic(n_inputs, layers, self.n_options)
        hidden = (layers.net_arch["qf"], layers.activation_fn, layers.layer_norm)
        return OptionCritic(layers.n_critics, n_inputs, self.n_options, self.head.values_per_state, *hidden)

    def acting_networks(self) -> list[str]:
        return ["actor", "embeddings"]

    def initial_state(self, n_envs: int) -> tuple[np.ndarray, ...]:
        return (np.full(n_envs, NO_OPTION, dtype=np.int64),)

    def action_outputs(self, features: Tensor) -> Tensor:
        """The action head's inputs under each option: (batch, options, outputs)."""
        return self.actor(features, self.embeddings[:-1])

    def outputs(self, features: Tensor, options: Any = None) -> Tensor:
        return of_option(self.action_outputs(features), options)

    def soft_option_values(self, features: Tensor, actor_features: Tensor) -> Tensor:
        """What a user is shown of each option's value, in the critics' unit: (batch, options)."""
        return self.value_of(features, self.head.act(self.outputs(actor_features), True, None))[:, None]

    def value_of(self, features: Tensor, actions: Tensor) -> Tensor:
        """The lowest twin's value of some actions, with option 0 running: (batch,)."""
        actions, options = actions.reshape(len(features), -1), features.new_zeros(len(features), dtype=th.long)
        return self.head.value_of(self.critic.values(self.head.critic_inputs(features, actions), options), actions).amin(0)

    def choose_options(self, features: Tensor, previous_options: Tensor, deterministic: bool = False) -> Tensor:
        return th.zeros_like(previous_options)

    def act(
        self,
        features: Tensor,
        state: tuple[Tensor, ...],
        deterministic: bool,
        action_masks: Tensor | None,
        options: Tensor | None = None,
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """:param options: Run these: one for all rows, or one for each. Where one is negative, the option policy chooses."""
        options = unless_forced(self.choose_options(features, state[0], deterministic), options)
        return self.head.act(self.outputs(features, options), deterministic, action_masks), (options,)


class OptionController(OptionActorCritic):
    """Adds the option policy, which sees the previous option, and the option critic."""

    #: The options' shares of the running agent's recent steps, and how often it has switched. The algorithm fills them in.
    usage: Tensor
    switch_rate: Tensor

    def __init__(
        self,
        n_features: int,
        head: ActionHead,
        layers: Layers,
        ent_coef: float | str,
        n_options: int,
        embedding_dim: int,
        option_ent_coef: float | str,
        mi_coef: float | str,
        switch_cost: float | str,
    ) -> None:
        super().__init__(n_features, head, layers, ent_coef, n_options, embedding_dim)
        self.option_temperature = Coefficient(option_ent_coef, initial=0.03, bounds=(1e-4, 3.0))
        self.information_weight = Coefficient(mi_coef, initial=0.7, bounds=(0.7, 10.0))
        self.switch_weight = Coefficient(switch_cost, initial=0.1, bounds=(0.003, 10.0))
        self.register_buffer("usage", th.full((n_options,), 1 / n_options), persistent=False)
        self.register_buffer("switch_rate", th.zeros(()), persistent=False)
        trunk = Trunk(n_features, layers.net_arch["option_pi"], layers.activation_fn)
        self.option_actor = OptionActor(trunk, n_options, embedding_dim)
        hidden = (layers.net_arch["option_qf"], layers.activation_fn, layers.layer_norm)
        self.option_critic = OptionCritic(layers.n_critics, n_features + layers.n_privileged, n_options, 1, *hidden)
        self.option_critic_target = target_of(self.option_critic)

    def acting_networks(self) -> list[str]:
        return [*super().acting_networks(), "option_actor"]

    def coefficients(self) -> dict[str, Coefficient]:
        own = {"option_ent_coef": self.option_temperature, "mi_coef": self.information_weight}
        return super().coefficients() | own | {"switch_cost": self.switch_weight}

    def _bonus_sizes(self) -> dict[str, float]:
        return super()._bonus_sizes() | {"option_ent_coef": math.log(self.n_options), "switch_cost": self.n_options > 1}

    def option_logits(self, features: Tensor) -> Tensor:
        """The option policy after each previous option: (batch, options + 1, options)."""
        return self.option_actor(features, self.embeddings)

    def option_values(self, features: Tensor, target: bool = False) -> Tensor:
        """Each option's soft value, in the critics' unit: (twins, batch, options)."""
        return (self.option_critic_target if target else self.option_critic)(features).squeeze(2)

    def soft_option_values(self, features: Tensor, actor_features: Tensor) -> Tensor:
        if self.n_options == 1 and self.is_categorical:
            return super().soft_option_values(features, actor_features)
        return self.option_values(features).amin(0)

    def choose_options(self, features: Tensor, previous_options: Tensor, deterministic: bool = False) -> Tensor:
        # A skill or a fixed option that ran before may have a number beyond these options'.
        previous_options = previous_options.clamp(max=self.n_options)
        return choose(of_option(self.option_logits(features), previous_options), deterministic)

    def costs_in_values(self, unit: Tensor) -> Tensor | None:
        """A fixed switch cost counts in the values, and a tuned one does not.

        A tuned cost only paces the option policy. It has no size in the task's own terms, and in the values it can outweigh
        a distant reward: the agent then stays in one option's territory instead of going there.
        """
        return None if self.switch_weight.tuned else switch_costs(self.n_options, self.switch_weight(unit) / unit)

    def draw_next_options(self, features: Tensor, running: Any) -> tuple[Tensor, Tensor]:
        log_probs, scale = of_option(self.option_logits(features), running).log_softmax(-1), self.reward_scale()
        options, costs = choose(log_probs), self.costs_in_values(th.ones_like(scale))
        bonus = -self.option_temperature(scale) * pick(log_probs, options)
        return options, bonus if costs is None else bonus - costs[running, options]
