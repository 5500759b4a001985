"""DVRL's policy: an encoder, a particle filter, and linear heads."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from sb3_options.baselines.dvrl.particles import FilterInputs, LearntFilter, Particles, resample
from sb3_options.common.on_policy import RolloutPolicy
from sb3_options.common.policy import State, TensorState
from sb3_options.networks.controllers import Controller
from sb3_options.networks.heads import ActionHead
from sb3_options.networks.normalization import RunningMean
from sb3_options.support import checks
from sb3_options.support.spaces import TensorObservation, parts


class LinearActorCritic(Controller):
    """A policy and a value, each one layer from the belief."""

    def __init__(self, n_features: int, head: ActionHead) -> None:
        super().__init__(head)
        self.actor, self.critic = nn.Linear(n_features, head.size), nn.Linear(n_features, 1)
        self.spreads = nn.Parameter(th.zeros(head.size)) if head.n_outputs > head.size else None
        nn.init.orthogonal_(self.actor.weight, 0.01)
        nn.init.zeros_(self.actor.bias)

    def action_outputs(self, features: Tensor) -> Tensor:
        outputs = self.actor(features)
        return outputs if self.spreads is None else th.cat([outputs, self.spreads.expand_as(outputs)], dim=-1)

    def act(
        self, features: Tensor, state: TensorState, deterministic: bool, action_masks: Tensor | None
    ) -> tuple[Tensor, TensorState]:
        return self.head.clip(self.head.plain_sample(self.action_outputs(features), deterministic, action_masks)), ()


class ParticlePolicy(RolloutPolicy):
    """Its state is ``(the particles' histories, their log weights, previous action)``.

    :param n_particles: The number of particles.
    :param hidden_size: The size of a particle's history, of its latent state, and of the belief.
    :param net_arch: The widths of the layers that encode the observation's features.
    :param kwargs: See :class:`~sb3_options.common.on_policy.RolloutPolicy`.
    """

    controller: LinearActorCritic
    fixed_noise: Tensor
    fixed_uniforms: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        n_particles: int = 15,
        hidden_size: int = 128,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        optimizer_class: type[th.optim.Optimizer] = th.optim.RMSprop,
        **kwargs: Any,
    ) -> None:
        self.n_particles = checks.whole(1, 1000)("n_particles", n_particles)
        self.hidden_size = checks.width("hidden_size", hidden_size)
        self.net_arch: Any = checks.widths("net_arch", [64, 64] if net_arch is None else net_arch)
        super().__init__(
            observation_space, action_space, lr_schedule, activation_fn, optimizer_class=optimizer_class, **kwargs
        )

    def _build_parts(self) -> None:
        if not self.normalize_images and self.layout.has_images:
            raise ValueError("DVRL reads a pixel as a probability, so uint8 images need normalize_images=True. Leave it out.")
        sizes = (self.encoder.size, self.head.size, self.hidden_size, self.net_arch)
        self.filter = LearntFilter(self.encoder.space, *sizes, self.activation_fn)
        for weight in (weight for weight in self.filter.parameters() if weight.dim() > 1):
            nn.init.orthogonal_(weight)
        self.controller = LinearActorCritic(self.hidden_size, self.head)
        #: Of A2C's losses and of the bound, at the particles' memory. They are measured anew after loading.
        self.gradient_norms = RunningMean((2,), window=10, persistent=False)
        # A deterministic step needs its particles spread out all the same, so it always draws these.
        self.register_buffer("fixed_noise", th.randn(1, self.n_particles, self.hidden_size))
        self.register_buffer("fixed_uniforms", (th.arange(self.n_particles)[None] + 0.5) / self.n_particles, persistent=False)

    def initial_state(self, n_envs: int) -> State:
        shape = (n_envs, self.n_particles)
        return np.zeros((*shape, self.hidden_size), np.float32), np.zeros(shape, np.float32), self.head.no_actions(n_envs)

    def filter_inputs(self, observation: TensorObservation, previous_actions: Tensor) -> FilterInputs:
        preprocessed = self.encoder.preprocessor(observation)
        seen = self.filter.observation_encoder(self.encoder.features_extractor(preprocessed))
        actions = self.head.encode(previous_actions[:, None] if previous_actions.dim() == 1 else previous_actions)
        return FilterInputs(seen, self.filter.action_encoder(actions), parts(preprocessed))

    def observe(
        self, observation: TensorObservation, state: TensorState, deterministic: bool
    ) -> tuple[Particles, TensorState]:
        """The particles after one more step, and the ancestors and the noise that were drawn for them."""
        histories, log_weights, previous_actions = state
        ancestors = resample(log_weights, self.fixed_uniforms if deterministic else th.rand_like(log_weights))
        noise = self.fixed_noise if deterministic else th.randn_like(histories)
        inputs = self.filter_inputs(observation, previous_actions)
        return self.filter.advance(histories, ancestors, noise, inputs), (ancestors, noise)

    def step(  # type: ignore[override]
        self, observation: TensorObservation, state: TensorState, deterministic: bool, action_masks: Tensor | None = None
    ) -> tuple[Tensor, TensorState]:
        particles, _ = self.observe(observation, state, deterministic)
        actions, _ = self.controller.act(self.filter.summarize(particles), (), deterministic, action_masks)
        return actions, (particles.histories, particles.log_weights, actions.clone())

    def explore(
        self, observation: TensorObservation, state: TensorState, action_masks: Tensor | None
    ) -> tuple[Tensor, Tensor, TensorState, TensorState]:
        particles, draws = self.observe(observation, state, False)
        samples = self.head.plain_sample(self.controller.action_outputs(self.filter.summarize(particles)), False, action_masks)
        actions = self.head.clip(samples)
        return actions, samples, draws, (particles.histories, particles.log_weights, actions)
