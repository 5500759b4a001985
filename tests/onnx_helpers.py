"""An exported policy in onnxruntime, against ``predict``."""

import numpy as np
import onnxruntime
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_options.support.masks import has_masks, read_masks


def compare(model, env, path, steps):
    """Each side carries its own state, and onnxruntime gets the raw observations."""
    session, normalizer = onnxruntime.InferenceSession(path), unwrap_vec_normalize(env)
    observation, starts, state = env.reset(), np.ones(env.num_envs, bool), None
    their_state, actions, episodes = [part + 1 for part in model.policy.initial_state(env.num_envs)], [], 0
    for _ in range(steps):
        masks = read_masks(env) if has_masks(env) else None
        action, state = model.predict(observation, state, starts, deterministic=True, action_masks=masks)
        raw = model.policy.layout.batch(normalizer.get_original_obs() if normalizer else observation)[0]
        shown = model.policy.acting_layout.parts
        inputs = {"observation" if len(raw) == 1 else f"observation_{key}": raw[key] for key in shown}
        inputs |= {f"state_{index}": part for index, part in enumerate(their_state)} | {"episode_start": starts}
        their_action, *their_state = session.run(None, inputs | ({} if masks is None else {"action_masks": masks}))
        for theirs, ours in zip([their_action, *their_state], [action, *state], strict=True):
            np.testing.assert_allclose(theirs, ours, atol=1e-4)
        observation, _, starts, _ = env.step(action)
        actions.append(action)
        episodes += starts.sum()
    assert episodes >= env.num_envs and len(np.unique(actions)) > 1
