"""The controller that chooses an option, and then an action under it."""

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_options.networks.coefficient import Coefficient
from sb3_options.networks.controllers import Controller, Layers
from sb3_options.networks.distributions import choose
from sb3_options.networks.heads import ActionHead
from sb3_options.networks.layers import Trunk, target_of
from sb3_options.networks.option_heads import NO_OPTION, EmbeddingNetwork, OptionActor, OptionCritic, of_option


class OptionController(Controller):
    """Option embeddings, an action policy, an option policy and their critics. Its state is ``(running option,)``."""

    #: The options' shares of the running agent's recent steps, and how often it has switched. The algorithm fills them in.
    usage: Tensor
    switch_rate: Tensor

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

        def trunk(name: str) -> Trunk:
            return Trunk(n_features, layers.net_arch[name], layers.activation_fn)

        def critic(name: str, n_inputs: int, n_values: int) -> OptionCritic:
            hidden = (layers.net_arch[name], layers.activation_fn, layers.layer_norm)
            return OptionCritic(layers.n_critics, n_inputs, n_options, n_values, *hidden)

        # The last row stands for "no option yet".
        self.embeddings = nn.Parameter(th.randn(n_options + 1, embedding_dim) / embedding_dim**0.5)
        self.actor = EmbeddingNetwork(trunk("pi"), head.n_outputs, embedding_dim)
        self.option_actor = OptionActor(trunk("option_pi"), n_options, embedding_dim)
        self.action_critic = critic("qf", n_features + head.n_critic_inputs, head.values_per_state)
        self.option_critic = critic("option_qf", n_features, 1)
        self.action_critic_target = target_of(self.action_critic)
        self.option_critic_target = target_of(self.option_critic)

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
        """:param options: Run these instead of choosing: one for all rows, or one for each."""
        options = (
            self.choose_options(features, state[0], deterministic) if options is None else options.expand_as(state[0]).clone()
        )
        return self.head.act(of_option(self.action_outputs(features), options), deterministic, action_masks), (options,)
