"""The explorer: its reward by hand, and what it finds."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from helpers import AGENTS, BOX, Counter, Masked, Sampled, randomize, round_trip, small
from sb3_options import DSQN, SVQN, VMOC
from sb3_options.learner.exploration import Exploration

CODES = spaces.MultiDiscrete([3, 4])


def test_novelty_is_the_distance_to_the_three_nearest_over_its_mean():
    explorer = small(SVQN, Counter()).policy.explorer
    explorer.known.fill_(100.0)[:4] = th.tensor([[0.0, 0], [3, 0], [0, 4], [9, 12]])
    rewards = explorer.novelty(th.tensor([[0.0, 0], [3, 4]]), None)
    assert rewards.tolist() == pytest.approx([7 / 9.5 - 1, 12 / 9.5 - 1], abs=1e-3)


@pytest.mark.parametrize("algorithm", [SVQN, VMOC])
def test_a_familiar_ending_is_not_novel(algorithm):
    env = gym.wrappers.TransformObservation(Counter(3), lambda shown: int(shown[1]), spaces.Discrete(4))
    explorer = small(algorithm, env).learn(48).policy.explorer
    # The observations 1 to 3 follow a step, and 3 ends the episode.
    assert explorer.novelty(th.eye(4)[1:], None).tolist() == [-1, -1, -1]


def test_it_tries_a_legal_action_that_its_network_thinks_bad_everywhere():
    explorer = small(VMOC, Sampled(CODES)).policy.explorer
    explorer.controller.critic.output.bias.data[:, 0, 1:] = th.tensor([0.0, -1.0, -1.0])
    features, seen = th.zeros(1, explorer.controller.critic.hidden[0].weight.shape[1]), th.ones(1, 2)
    taken = []
    for _ in range(6):
        taken.append(explorer.act(features, seen, th.tensor([[True, False, True]])).item())
        explorer.counts.add(seen, th.tensor([taken[-1:]]))
    assert taken[:2] == [0, 2] and set(taken) == {0, 2} and taken.count(0) > 3


@pytest.mark.parametrize(("algorithm", "cost"), [(SVQN, 2.0), (DSQN, 0.0), (VMOC, 0.0)])
def test_only_with_a_memory_does_it_pay_for_going_back(algorithm, cost, monkeypatch):
    model = small(algorithm, Sampled(spaces.MultiDiscrete([1, 1]))).learn(24)
    batch = model._perceive(model.replay_buffer.sample(8))
    monkeypatch.setattr("sb3_options.learner.exploration.learn_from", lambda own, *_: own.rewards)
    monkeypatch.setattr(model.policy.explorer.counts, "rarity", lambda *_: 0.0)
    # The only observation is at no distance from the stored ones, so its novelty is -1.
    model.policy.explorer.mixing.zero_()
    model.policy.explorer.known.zero_()
    rewards = Exploration(model.policy.explorer, 0.0, th.tensor(th.inf))(batch)
    assert rewards.unique().tolist() == [-1 - cost]


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    "make_env", [Masked, lambda: Counter(action_space=BOX), lambda: Sampled(CODES)], ids=["masks", "box", "codes"]
)
def test_every_agent_trains_one_and_resumes_with_it(agent, make_env, tmp_path):
    def make():
        return AGENTS[agent](make_env())

    model = make()
    model._progress.updates_owed[:] = 2
    before = [parameter.clone() for parameter in model.policy.explorer.controller.critic.parameters()]
    assert not all(map(th.equal, before, model.learn(48).policy.explorer.controller.critic.parameters()))
    round_trip(model, make, tmp_path)


def test_its_losses_train_nothing_of_the_task_s_agent():
    model = small(SVQN, Counter()).learn(32)
    randomize(model.policy.explorer)
    model.policy.zero_grad()
    objective = Exploration(model.policy.explorer, 0.9, th.ones(()))
    objective(model._perceive(model.replay_buffer.sample(4))).value.backward()
    reached = {name.partition(".")[0] for name, weight in model.policy.named_parameters() if weight.grad is not None}
    assert reached == {"explorer"}


class Ladder(gym.Env):
    """One action of three climbs a rung, another one in the upper half, and the others slip back two.

    Only the fourteenth pays.
    """

    observation_space, action_space = spaces.Box(0, 14, (1,), np.float32), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung = self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.rung, self.time = max(self.rung + (1 if action == self.rung // 7 else -2), 0), self.time + 1
        return np.float32([self.rung]), float(self.rung == 14), self.rung == 14, self.time == 30, {}


@pytest.mark.parametrize("use_novelty", [False, True])
def test_it_finds_a_reward_that_random_actions_do_not(use_novelty):
    model = SVQN("MlpPolicy", Ladder(), learning_starts=200, policy_kwargs={"use_novelty": use_novelty}, seed=0).learn(4000)
    assert (model.replay_buffer.rewards[:4000].sum() > 5) == use_novelty
