"""``MultiDiscrete`` and ``MultiBinary`` actions."""

import itertools

import gymnasium as gym
import numpy as np
import popgym  # noqa: F401
import pytest
import torch as th
from gymnasium import spaces
from pytest import approx
from stable_baselines3.common.env_util import make_vec_env

from helpers import AGENTS, Counter, round_trip, small
from sb3_options import SVQN
from sb3_options.losses.values import soft_q_value
from sb3_options.networks.heads import make_head


def test_the_factored_policy_is_the_softmax_over_all_combinations():
    head, values = make_head(spaces.MultiDiscrete([2, 3])), th.tensor([[1.0, 2.0, 0.5, 9.0, -1.0]])
    policy = head.softmax(values, th.tensor(2.0), th.tensor([[True, True, True, False, True]]))
    legal = th.tensor(list(itertools.product([0, 1], [0, 2])))
    joint = th.tensor([1.5, 0.0, 2.5, 1.0])
    assert head.value_of(values.expand(4, -1), legal).tolist() == joint.tolist()
    assert [policy.log_prob(action[None]).item() for action in legal] == approx((joint / 2).log_softmax(0).tolist(), abs=1e-6)
    assert policy.entropy().item() == approx(th.distributions.Categorical(logits=joint / 2).entropy().item())
    assert soft_q_value(policy, values, th.tensor(2.0), policy.largest_entropy()).item() == approx(
        2 * (joint / 2).exp().mean().log().item()
    )
    assert head.encode(th.tensor([[1, 2], [-1, -1]])).tolist() == [[0, 1, 0, 0, 1], [0] * 5]


class Choices(Counter):
    """Pays the sum of the choices. The last one's highest alternative is illegal."""

    def __init__(self, action_space):
        super().__init__(action_space=action_space)
        self.head = make_head(action_space)

    def action_masks(self):
        return np.arange(self.head.size) < self.head.size - 1

    def step(self, action):
        assert self.head.from_env(action[None])[0, -1] < self.head.sizes[-1] - 1
        observation, _, *rest = super().step(action)
        return observation, float(action.sum()), *rest


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    ("space", "best"),
    [(spaces.MultiDiscrete([[2, 3], [4, 3]], start=[[-1, 0], [5, 1]]), [[0, 2], [8, 2]]), (spaces.MultiBinary(3), [1, 1, 0])],
)
def test_the_best_legal_combination_is_learnt(agent, space, best, tmp_path):
    def make():
        return AGENTS[agent](
            make_vec_env(lambda: Choices(space), 2), gamma=0.0, learning_rate=0.01, train_freq=1, batch_size=32
        )

    model = make().learn(800)
    action, _ = model.predict(np.ones(2), deterministic=True, action_masks=Choices(space).action_masks())
    assert action.tolist() == best and space.contains(action)
    round_trip(model, make, tmp_path)


def test_the_cost_grows_with_the_sum_of_the_sizes():
    model = small(SVQN, Counter(action_space=spaces.MultiDiscrete([10] * 30))).learn(28)
    assert model.q_values(np.ones(2)).shape == (300,) and model._n_updates == 2
    with pytest.raises(ValueError, match="in each choice"):
        model.predict(np.ones(2), action_masks=np.arange(300) >= 10)


def test_all_of_popgym_s_easy_tasks_run():
    names = [name for name in gym.registry if name.startswith("popgym-") and name.endswith("Easy-v0")]
    assert len(names) >= 14
    for name, agent in zip(names * 2, ["svqn"] * len(names) + ["memory"] * len(names), strict=True):
        assert AGENTS[agent](name).learn(24)._n_updates == 1, name
