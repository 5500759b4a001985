"""Predicting with the target Q-networks."""

import numpy as np
import pytest
import torch as th

from helpers import BOX, Counter, small, weights
from sb3_options import DRQN, SVQN

TARGET = {"predict_with_target": True}


def favour(critic, action):
    with th.no_grad():
        # The first output is the state's value.
        critic.output.bias[..., 1 + action] = 100.0


@pytest.mark.parametrize("algorithm", [SVQN, DRQN])
@pytest.mark.parametrize(("policy_kwargs", "predicted"), [({}, 1), (TARGET, 2)])
def test_predict_follows_the_target_and_training_the_latest_networks(algorithm, policy_kwargs, predicted, tmp_path):
    env, greedy = Counter(), {"exploration_initial_eps": 0.0, "exploration_final_eps": 0.0}
    model = small(algorithm, env, policy_kwargs=policy_kwargs, learning_starts=0, gradient_steps=0, **greedy)
    favour(model.policy.critic, 1)
    favour(model.policy.critic_target, 2)
    model.learn(8).save(tmp_path / "model")
    assert set(env.actions) == {1}

    observation = np.ones(2, np.float32)
    for agent in (model, algorithm.load(tmp_path / "model")):
        assert agent.q_values(observation).argmax() == predicted
        assert [agent.predict(observation, deterministic=choice)[0] for choice in (True, False)] == [predicted] * 2


def test_it_does_not_change_what_is_learnt():
    assert th.equal(*(weights(small(SVQN, Counter(), policy_kwargs=given).learn(60)) for given in ({}, TARGET)))


def test_it_is_refused_where_an_actor_acts():
    with pytest.raises(ValueError, match="predict_with_target=True needs a Q-network"):
        small(SVQN, Counter(action_space=BOX), policy_kwargs=TARGET)
