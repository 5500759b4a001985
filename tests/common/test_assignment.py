"""A setting that is assigned on a built model takes effect, or is refused."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from helpers import AGENTS, BOTH, BOX, Counter, small, weights
from sb3_options import SVQN, VMOC
from setting_cases import OWN_CHANGES, OWN_REFUSED, SHARED_CHANGES, SHARED_REFUSED


@pytest.mark.parametrize("agent", OWN_CHANGES)
def test_assigning_a_setting_gives_the_run_that_passing_it_does(agent):
    changes = SHARED_CHANGES | OWN_CHANGES[agent] | {"learning_rate": 0.01, "batch_size": 3, "buffer_size": 24}
    for name, value in changes.items():
        passed = weights(AGENTS[agent](Counter(truncate=True), **{name: value}).learn(32))
        model = AGENTS[agent](Counter(truncate=True))
        setattr(model, name, value)
        assert th.equal(weights(model.learn(32)), passed), name


@pytest.mark.parametrize("algorithm", BOTH)
def test_a_bad_value_is_refused_and_leaves_the_old_one(algorithm):
    model = small(algorithm, Counter()).learn(24)
    for name, value in [*SHARED_REFUSED, *OWN_REFUSED[algorithm], ("buffer_size", 50), ("policy_kwargs", {})]:
        before = getattr(model, name)
        with pytest.raises(ValueError, match=name):
            setattr(model, name, value)
        assert getattr(model, name) is before
    assert model.learn(8, reset_num_timesteps=False).replay_buffer.size() == 32


@pytest.mark.parametrize("algorithm", BOTH)
def test_gamma_reaches_transitions_that_are_stored_already(algorithm):
    model = small(algorithm, Counter(99)).learn(24)
    model.gamma = 0.5
    assert model.replay_buffer.sample(8).discounts.unique().tolist() == [0.5]


def test_the_exploration_rate_can_be_set():
    model = small(SVQN, Counter(), ent_coef=0.0).learn(40)
    model.exploration_rate = 1.0
    model.learn(8, reset_num_timesteps=False)
    shares = np.bincount(model.predict(np.ones((3000, 2), np.float32))[0]) / 3000
    assert model.exploration_rate == 1.0 and shares == pytest.approx([1 / 3] * 3, abs=0.04)
    with pytest.raises(ValueError, match="needs Discrete"):
        small(SVQN, Counter(action_space=BOX)).exploration_rate = 0.5


class FrozenAtFirst(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.layer = th.nn.Linear(2, 4).requires_grad_(False)

    def forward(self, observations):
        return self.layer(observations)


@pytest.mark.parametrize("algorithm", BOTH)
def test_an_extractor_that_freezes_itself_learns_once_it_is_thawed(algorithm):
    model = small(algorithm, Counter(), policy_kwargs={"features_extractor_class": FrozenAtFirst})
    layer = model.policy.features_extractor.layer
    first = layer.weight.clone()
    assert model.learn(40)._n_updates and th.equal(layer.weight, first)
    layer.requires_grad_(True)
    assert model.learn(16, reset_num_timesteps=False) and not th.equal(layer.weight, first)


def test_the_number_of_options_cannot_be_assigned():
    with pytest.raises(ValueError, match="Build a new model with n_options=2"):
        small(VMOC, Counter()).n_options = 2
