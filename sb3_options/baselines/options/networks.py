"""The networks of the on-policy option methods."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_options.networks.controllers import Controller
from sb3_options.networks.distributions import choose, pick
from sb3_options.networks.heads import ActionHead
from sb3_options.networks.layers import Ensemble, target_of
from sb3_options.networks.option_heads import NO_OPTION, of_option, unless_forced


def orthogonal_networks(
    count: int, n_inputs: int, n_outputs: int, widths: list[int], activation_fn: type[nn.Module]
) -> Ensemble:
    """Separate perceptrons with orthogonal weights, whose outputs start near 0."""
    networks = Ensemble(count, n_inputs, n_outputs, widths, activation_fn, False)
    layer: Any
    for layer in [*networks.hidden, networks.output]:
        layer.bias.data.zero_()
        for weight in layer.weight.data:
            nn.init.orthogonal_(weight, 1e-3 if layer is networks.output else 1.0)
    return networks


class OptionHeads(Controller):
    """An option policy that sees the previous option, an action policy and a critic. Its state is ``(running option,)``.

    :param n_values: The critic's outputs.
    """

    def __init__(
        self,
        n_features: int,
        head: ActionHead,
        n_options: int,
        n_values: int,
        widths: list[int],
        activation_fn: type[nn.Module],
    ) -> None:
        super().__init__(head)
        self.n_options = n_options
        self.critic = orthogonal_networks(1, n_features, n_values, widths, activation_fn)

    def initial_state(self, n_envs: int) -> tuple[np.ndarray, ...]:
        return (np.full(n_envs, NO_OPTION, dtype=np.int64),)

    def values(self, features: Tensor) -> Tensor:
        """(batch, values)."""
        return self.critic(features).squeeze(0)

    @abstractmethod
    def option_probs(self, features: Tensor, previous_options: Tensor) -> Tensor:
        """The chance that each option runs next: (batch, options)."""

    @abstractmethod
    def action_outputs(self, features: Tensor) -> Tensor:
        """The action head's inputs under each option: (batch, options, outputs)."""

    def outputs_under(self, features: Tensor, options: Tensor) -> Tensor:
        """Those under each row's own option: (batch, outputs)."""
        return of_option(self.action_outputs(features), options)

    def action_log_probs(self, features: Tensor, actions: Tensor, action_masks: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each option's log-probability of the actions, and its entropy: two (batch, options)."""
        masks = None if action_masks is None else action_masks[:, None]
        policies = self.head.plain_distribution(self.action_outputs(features), masks)
        return policies.log_prob(actions[:, None]), policies.entropy()

    def draw_options(self, features: Tensor, previous_options: Tensor) -> tuple[Tensor, Tensor]:
        """The next options, and whether each was chosen anew."""
        options = choose(self.option_probs(features, previous_options).log())
        return options, options != previous_options

    def act(
        self,
        features: Tensor,
        state: tuple[Tensor, ...],
        deterministic: bool,
        action_masks: Tensor | None,
        options: Tensor | None = None,
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """:param options: Run these: one for all rows, or one for each. Where one is negative, the option policy chooses."""
        options = unless_forced(choose(self.option_probs(features, state[0]).log(), deterministic), options)
        samples = self.head.plain_sample(self.outputs_under(features, options), deterministic, action_masks)
        return self.head.clip(samples), (options,)


class TerminatingOptions(OptionHeads):
    """Each option has an action policy and a termination of its own. A master policy chooses where one stops.

    :param epsilon: Without a master network, the choice is the option of the highest value, or with this chance any.
    """

    epsilon: Tensor | None

    def __init__(
        self,
        n_features: int,
        head: ActionHead,
        n_options: int,
        n_values: int,
        net_arch: dict[str, list[int]],
        activation_fn: type[nn.Module],
        epsilon: float | None,
    ) -> None:
        super().__init__(n_features, head, n_options, n_values, net_arch["vf"], activation_fn)
        layers = (net_arch["pi"], activation_fn)
        self.actors = orthogonal_networks(n_options, n_features, head.size, *layers)
        #: For ``Box`` actions, what the deviations come from. They do not depend on the state.
        self.spreads = nn.Parameter(th.zeros(n_options, head.size)) if head.n_outputs > head.size else None
        self.terminations = orthogonal_networks(n_options, n_features, 1, *layers)
        self.register_buffer("epsilon", None if epsilon is None else th.tensor(epsilon), persistent=False)
        if epsilon is None:
            self.master = orthogonal_networks(1, n_features, n_options, *layers)
        else:
            self.critic_target = target_of(self.critic)

    def action_outputs(self, features: Tensor) -> Tensor:
        outputs = self.actors(features).transpose(0, 1)
        return outputs if self.spreads is None else th.cat([outputs, self.spreads.expand_as(outputs)], dim=-1)

    def choice(self, features: Tensor) -> Tensor:
        """The master policy's probabilities: (batch, options)."""
        if self.epsilon is None:
            return self.master(features).squeeze(0).softmax(-1)
        return self._one_hot(self.values(features).argmax(-1)) * (1 - self.epsilon) + self.epsilon / self.n_options

    def _one_hot(self, options: Tensor) -> Tensor:
        return (options[:, None] == th.arange(self.n_options, device=options.device)).float()

    def stop_logits(self, features: Tensor) -> Tensor:
        """(batch, options)."""
        return self.terminations(features).squeeze(-1).T

    def stop_probs(self, features: Tensor, previous_options: Tensor) -> Tensor:
        """The chance that the previous option stops: (batch,). It is 1 at an episode's first step."""
        probs = pick(self.stop_logits(features), previous_options.clamp(min=0)).sigmoid()
        return probs.masked_fill(previous_options == NO_OPTION, 1.0)

    def option_probs(self, features: Tensor, previous_options: Tensor) -> Tensor:
        stop_probs = self.stop_probs(features, previous_options)[:, None]
        return stop_probs * self.choice(features) + (1 - stop_probs) * self._one_hot(previous_options)

    def draw_options(self, features: Tensor, previous_options: Tensor) -> tuple[Tensor, Tensor]:
        stop_probs = self.stop_probs(features, previous_options)
        stops = th.rand_like(stop_probs) < stop_probs
        return th.where(stops, choose(self.choice(features).log()), previous_options), stops


class EmbeddedOptions(OptionHeads):
    """Options are rows of a table. The option policy attends to it, and one action policy reads it."""

    def __init__(
        self,
        n_features: int,
        head: ActionHead,
        n_options: int,
        net_arch: dict[str, list[int]],
        activation_fn: type[nn.Module],
        embedding_dim: int,
    ) -> None:
        super().__init__(n_features, head, n_options, n_options, net_arch["vf"], activation_fn)
        # The last row stands for "no option yet".
        self.embeddings = nn.Parameter(nn.init.orthogonal_(th.empty(n_options + 1, embedding_dim)))
        self.query = nn.Linear(n_features + embedding_dim, embedding_dim)
        self.keys_and_values = nn.Linear(embedding_dim, 2 * embedding_dim)
        self.norm = nn.LayerNorm(embedding_dim)
        self.option_actor = orthogonal_networks(1, embedding_dim, n_options, net_arch["pi"], nn.ReLU)
        self.actor = orthogonal_networks(1, n_features + embedding_dim, head.n_outputs, net_arch["pi"], activation_fn)

    def option_probs(self, features: Tensor, previous_options: Tensor) -> Tensor:
        queries = self.query(th.cat([features, self.embeddings.index_select(0, previous_options % len(self.embeddings))], -1))
        keys, values = self.keys_and_values(self.embeddings[:-1]).chunk(2, -1)
        attended = F.linear(queries, keys * keys.shape[-1] ** -0.5).softmax(-1) @ values
        return self.option_actor(self.norm(queries + attended)).squeeze(0).softmax(-1)

    def outputs_under(self, features: Tensor, options: Tensor) -> Tensor:
        # Only the attention trains the table.
        return self.actor(th.cat([features, self.embeddings.detach().index_select(0, options)], dim=-1)).squeeze(0)

    def action_outputs(self, features: Tensor) -> Tensor:
        options = th.arange(self.n_options, device=features.device).repeat(len(features))
        rows = features[:, None].expand(-1, self.n_options, -1).flatten(0, 1)
        return self.outputs_under(rows, options).unflatten(0, (-1, self.n_options))
