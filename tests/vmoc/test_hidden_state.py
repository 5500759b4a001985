"""Options with memory, and critics that see more than the policy."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from helpers import AGENTS, BOX, Counter, Masked, Recall, Sampled, randomize, round_trip, small, weights, with_memory
from sb3_options import SVQN, VMOC, evaluate_policy


@pytest.mark.parametrize("rnn_type", ["gru", "lstm"])
def test_training_sees_the_beliefs_and_options_that_acting_had_and_no_padding(rnn_type):
    model = with_memory(Counter(6), {"rnn_type": rnn_type}, learning_starts=99, n_steps=2, burn_in=9)
    randomize(model.policy, 0.3)
    buffer, state, acted = model.learn(12).replay_buffer, model.policy.initial_state(1), []
    for time in range(6):
        belief, memory = model.policy.perceive(th.tensor([[1.0, time]]), tuple(map(th.as_tensor, state)))
        acted.append(belief.detach())
        state = (state[0], memory, buffer.actions[time, :, 0])
    batch, times = model._perceive(buffer.windows(np.array([1, 3]), np.zeros(2, int))), [1, 2, 3, 4, 3, 4, 5, 3]
    assert th.allclose(batch.features, th.cat(acted)[times], atol=1e-5) and batch.mask is None
    assert batch.options.tolist() == buffer.options[times, 0].tolist()
    assert batch.last_options.tolist() == buffer.options[np.minimum(np.add(times, 1), 5), 0].tolist()
    assert th.allclose(batch.next_features[:3], th.cat(acted)[3:6], atol=1e-5)


@pytest.mark.parametrize("discrete", [False, True])
def test_options_with_memory_recall_a_cue(discrete):
    settings = {
        "learning_starts": 150,
        "batch_size": 64,
        "train_freq": 1,
        "learning_rate": 5e-3,
        "sequence_length": 3,
        "n_steps": 1,
    }
    model = with_memory(Recall(discrete), **settings).learn(600)
    assert evaluate_policy(model, Recall(discrete), 20, warn=False)[0] > 0.7


@pytest.mark.parametrize("make_env", [Masked, lambda: Counter(action_space=BOX)])
def test_options_with_memory_save_resume_and_can_be_frozen(make_env, tmp_path):
    def make(**settings):
        return with_memory(make_env(), option_target="replayed", **settings)

    model = round_trip(make().learn(32), make, tmp_path)
    heir, observation = make(freeze_options=True, seed=1).load_options(model).learn(40), model.env.reset()
    theirs, ours = (one.predict(observation, deterministic=True, option=2) for one in (model, heir))
    assert np.array_equal(theirs[0], ours[0]) and np.array_equal(theirs[1][1], ours[1][1])
    assert heir.option_values(observation, ours[1]).shape == (1, 4)


SPACE = spaces.Dict(seen=BOX, state=spaces.Box(-1, 1, (3,)), word=spaces.Discrete(3))


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("action_space", [None, BOX])
def test_privileged_keys_reach_the_critics_alone(agent, action_space, tmp_path):
    def make(change=lambda observation: observation):
        env = gym.wrappers.TransformObservation(Sampled(SPACE, action_space), change, SPACE)
        return AGENTS[agent](env, policy_kwargs={"privileged_keys": ["state", "word"]}, learning_starts=8)

    model, other = make().learn(40), make(lambda observation: observation | {"word": 0}).learn(40)
    assert weights(model).shape == weights(other).shape and not th.equal(weights(model), weights(other))
    randomize(model.policy)
    first = SPACE.sample()
    variants = first, SPACE.sample() | {"seen": first["seen"]}, {"seen": first["seen"]}
    outcomes = [model.predict(variant, deterministic=True) for variant in variants]
    assert all(
        np.array_equal(
            np.hstack([np.ravel(a), *map(np.ravel, s)]), np.hstack([np.ravel(outcomes[0][0]), *map(np.ravel, outcomes[0][1])])
        )
        for a, s in outcomes
    )
    batch = model._perceive(model.replay_buffer.sample(4))
    assert batch.features.shape[1] == batch.next_features.shape[1] == batch.actor_features.shape[1] + 6
    round_trip(other, make, tmp_path)


def test_a_discrete_actor_with_a_privileged_critic_learns_the_best_legal_action():
    space = spaces.Dict(seen=Masked.observation_space, state=Masked.observation_space)
    env = gym.wrappers.TransformObservation(Masked(), lambda observation: dict.fromkeys(space, observation), space)
    settings = {"gamma": 0.5, "learning_rate": 0.01, "train_freq": 1, "policy_kwargs": {"privileged_keys": ["state"]}}
    model = small(SVQN, env, **settings).learn(200)
    chosen = [
        model.predict({"seen": np.zeros(1)}, deterministic=True, action_masks=np.arange(4) < legal)[0] for legal in (4, 3)
    ]
    assert chosen == [3, 2]


@pytest.mark.parametrize(
    ("algorithm", "policy_kwargs", "settings", "message"),
    [
        (VMOC, {"privileged_keys": ["stat"]}, {}, "Did you mean 'state'"),
        (VMOC, {"privileged_keys": "state"}, {}, "a list of"),
        (SVQN, {"privileged_keys": list(SPACE)}, {}, "nothing to act on"),
        (SVQN, {"privileged_keys": ["state"]}, {"exploration_final_eps": 0.1}, "no privileged_keys"),
        (VMOC, {"hidden_size": 4}, {}, "no effect without memory"),
    ],
)
def test_what_cannot_work_is_refused(algorithm, policy_kwargs, settings, message):
    with pytest.raises(ValueError, match=message):
        small(algorithm, Sampled(SPACE), policy_kwargs=policy_kwargs, **settings)
