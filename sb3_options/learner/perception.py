"""From a view's samples, through the encoder and any belief, to the transitions that objectives take."""

from collections.abc import Callable

import torch as th
from torch import Tensor

from sb3_options.learner.objective import Transitions
from sb3_options.networks.beliefs import Belief
from sb3_options.networks.distributions import Gaussian
from sb3_options.networks.echo import Echo
from sb3_options.networks.encoder import Encoder
from sb3_options.replay.views import OptionSamples, SequenceSamples
from sb3_options.support.spaces import TensorObservation, as_rows, map_parts, parts


def perceive_steps(encoder: Encoder, steps: OptionSamples) -> Transitions:
    """Single steps, for an encoder with a critic's extractor. The critics see next states through its target copy."""
    inputs, next_inputs = encoder.preprocessor(steps.observations), encoder.preprocessor(steps.next_observations)
    features = encoder.critic_extractor(inputs)
    shared = encoder.critic_extractor is encoder.features_extractor
    actor_features = features.detach() if shared else encoder.features_extractor(inputs)
    with th.no_grad():
        next_features = encoder.critic_extractor_target(next_inputs)
        next_features = encoder.for_critics(next_features, steps.next_observations)
        next_actor_features = encoder.features_extractor(next_inputs)
    return Transitions(
        features=encoder.for_critics(features, steps.observations),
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
        observations=steps.observations,
        next_inputs=lambda: next_inputs,
        target_features=lambda: encoder.for_critics(encoder.critic_extractor_target(inputs), steps.observations),
    )


def perceive_windows(
    encoder: Encoder,
    belief: Belief,
    windows: SequenceSamples,
    hide: Callable[[SequenceSamples, TensorObservation], tuple[SequenceSamples, TensorObservation]] | None = None,
) -> Transitions:
    """Windows, in one unroll. The policy's loss does not reach the belief: it would fight the critics for the memory.

    :param hide: Changes the windows and their preprocessed frames for the belief. The losses get the true ones.
    """
    rows = as_rows(windows.observations)
    inputs = encoder.preprocessor(rows)
    beliefs, posterior = _unroll(encoder, belief, *(hide(windows, inputs) if hide else (windows, inputs)))
    length, n_windows = windows.mask.shape
    next_rows = (windows.next_steps * n_windows + th.arange(n_windows, device=beliefs.device)).flatten()
    beliefs, masks = beliefs.flatten(0, 1), windows.action_masks
    judged = encoder.for_critics(beliefs, rows)
    return Transitions(
        features=judged[: length * n_windows],
        next_features=judged.detach().index_select(0, next_rows),
        actor_features=beliefs.detach()[: length * n_windows],
        next_actor_features=beliefs.detach().index_select(0, next_rows),
        actions=windows.actions.flatten(0, 1),
        rewards=windows.rewards.flatten(),
        discounts=windows.discounts.flatten(),
        mask=windows.mask.flatten(),
        action_masks=None if masks is None else masks[:length].flatten(0, 1),
        next_action_masks=None if masks is None else masks.flatten(0, 1).index_select(0, next_rows),
        observations=windows.trained_frames(),
        next_inputs=lambda: map_parts(lambda part: part.index_select(0, next_rows), inputs),
        windows=windows,
        inputs=inputs,
        posterior=posterior,
    )


def as_steps(batch: Transitions) -> Transitions:
    """Windows as plain rows, one window after another. A short window repeats its steps in place of padding.

    Padding could be masked in a loss, but not in the statistics of a normalised layer.
    """
    windows = batch.windows
    assert windows is not None
    length, n_windows = windows.mask.shape
    times, columns = (th.arange(size, device=windows.mask.device) for size in (length, n_windows))
    rows = (times % windows.mask.sum(0).long()[:, None] * n_windows + columns[:, None]).flatten()
    fields = batch._replace(
        mask=None, observations=None, next_inputs=None, windows=None, inputs=None, posterior=None
    )._asdict()
    for name in ("options", "previous_options", "last_options"):
        fields[name] = None if getattr(windows, name) is None else getattr(windows, name).flatten()
    steps = Transitions._make(None if value is None else value.index_select(0, rows) for value in fields.values())
    return steps._replace(target_features=steps.features.detach, padded=batch)


def _unroll(
    encoder: Encoder, belief: Belief, windows: SequenceSamples, inputs: TensorObservation
) -> tuple[Tensor, Gaussian | None]:
    """The beliefs over the windows, (time, batch, size), after any burn-in. ``inputs`` are their preprocessed frames."""
    state, burn_in, early_changes, changes = windows.states, windows.burn_in, None, None
    if belief.changes is not None:
        stretches = [windows.previous_frame, None if burn_in is None else burn_in.observations, windows.observations]
        changes = belief.changes.along([stretch for stretch in stretches if stretch is not None], len(state))
        early_changes, changes = changes.tensor_split([-len(windows.previous_actions)])
    if burn_in is not None:
        with th.no_grad():
            early = encoder(as_rows(burn_in.observations)).unflatten(0, burn_in.mask.shape)
            embedded = belief.embed(_with(early, early_changes), burn_in.previous_actions)
            state = belief.memory.burn_in(embedded, burn_in.mask, state)
    features = _with(_extract(encoder, inputs, windows.mask.numel()).unflatten(0, (-1, len(state))), changes)
    beliefs, posterior = belief.for_training(belief.observe(features, windows.previous_actions, state)[0])
    recalled = [] if belief.echo is None else [belief.echo(echo_states(encoder, belief.echo, windows))]
    return th.cat([beliefs, *recalled, *[features] * belief.shows_features], dim=-1), posterior


@th.no_grad()
def echo_states(encoder: Encoder, echo: Echo, windows: SequenceSamples) -> Tensor:
    """(time, batch, state_size). They are worked out from the episodes' earlier observations, and so are never stale."""
    assert windows.past is not None

    def channels(frames: TensorObservation) -> Tensor:
        rows = {key: parts(frames)[key].flatten(0, 1) for key in echo.keys}
        return echo.channels(encoder.preprocessor(rows)).unflatten(0, (-1, len(windows.states)))

    states = [echo.after(channels(windows.past.observations) * windows.past.mask[..., None])]
    for step in channels(windows.observations):
        states.append(echo.step(step, states[-1]))
    return th.stack(states[1:])


def _extract(encoder: Encoder, inputs: TensorObservation, n_trained: int) -> Tensor:
    """The rows after ``n_trained`` serve only targets. Convolutions would spend as long on their gradient of 0 as on any."""
    if not encoder.has_convolutions:
        return encoder.features_extractor(inputs)
    with th.no_grad():
        after = encoder.features_extractor(map_parts(lambda part: part[n_trained:], inputs))
    return th.cat([encoder.features_extractor(map_parts(lambda part: part[:n_trained], inputs)), after])


def _with(features: Tensor, changes: Tensor | None) -> Tensor:
    return features if changes is None else th.cat([features, changes], dim=-1)
