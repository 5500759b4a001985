"""From a view's samples, through the encoder and any belief, to the transitions that objectives take."""

import torch as th
from torch import Tensor

from sb3_options.networks.beliefs import Belief
from sb3_options.networks.encoder import Encoder
from sb3_options.objectives.base import Transitions
from sb3_options.replay.views import OptionSamples, SequenceSamples
from sb3_options.support.spaces import TensorObservation, map_parts


def perceive_steps(encoder: Encoder, steps: OptionSamples) -> Transitions:
    """Single steps, for an encoder with a critic's extractor. The critics see next states through its target copy."""
    inputs, next_inputs = encoder.preprocessor(steps.observations), encoder.preprocessor(steps.next_observations)
    features = encoder.critic_extractor(inputs)
    shared = encoder.critic_extractor is encoder.features_extractor
    actor_features = features.detach() if shared else encoder.features_extractor(inputs)
    with th.no_grad():
        next_features = encoder.critic_extractor_target(next_inputs)
        next_actor_features = encoder.features_extractor(next_inputs)
    return Transitions(
        features=features,
        next_features=next_features,
        actor_features=actor_features,
        next_actor_features=next_actor_features,
        actions=steps.actions,
        rewards=steps.rewards.flatten(),
        discounts=th.addcmul(steps.discounts, steps.discounts, steps.dones, value=-1).flatten(),
        action_masks=steps.action_masks,
        next_action_masks=steps.next_action_masks,
        options=steps.options,
        previous_options=steps.previous_options,
        last_options=steps.last_options,
        target_features=lambda: encoder.critic_extractor_target(inputs),
    )


def perceive_windows(encoder: Encoder, belief: Belief, windows: SequenceSamples) -> Transitions:
    """Windows, in one unroll. The policy's loss does not reach the belief: it would fight the critics for the memory."""
    state = windows.states
    if (burn_in := windows.burn_in) is not None:
        with th.no_grad():
            inputs = belief.embed(_encode(encoder, burn_in.observations), burn_in.previous_actions)
            state = belief.memory.burn_in(inputs, burn_in.mask, state)
    outputs, _ = belief.observe(_encode(encoder, windows.observations), windows.previous_actions, state)
    beliefs, latents = belief.for_training(outputs, state)

    length, n_windows = windows.mask.shape
    next_rows = (windows.next_steps * n_windows + th.arange(n_windows, device=state.device)).flatten()
    features, next_features = beliefs[:length].flatten(0, 1), beliefs.detach().flatten(0, 1).index_select(0, next_rows)
    masks = windows.action_masks
    return Transitions(
        features=features,
        next_features=next_features,
        actor_features=features.detach(),
        next_actor_features=next_features,
        actions=windows.actions.flatten(0, 1),
        rewards=windows.rewards.flatten(),
        discounts=windows.discounts.flatten(),
        mask=windows.mask.flatten(),
        action_masks=None if masks is None else masks[:length].flatten(0, 1),
        next_action_masks=None if masks is None else masks.flatten(0, 1).index_select(0, next_rows),
        windows=windows,
        latents=latents,
    )


def _encode(encoder: Encoder, observations: TensorObservation) -> Tensor:
    """(time, batch, ...) to (time, batch, features)."""
    first = observations if isinstance(observations, Tensor) else next(iter(observations.values()))
    return encoder(map_parts(lambda part: part.flatten(0, 1), observations)).unflatten(0, first.shape[:2])
