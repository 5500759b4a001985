"""Counting the discrete actions that were taken at each observation."""

from types import SimpleNamespace

import pytest
import torch as th
from gymnasium import spaces

from helpers import AGENTS, Sampled
from sb3_options.learner.counts import ActionCounts
from sb3_options.networks.heads import make_head
from sb3_options.support.spaces import ObservationLayout

PAIR = spaces.MultiDiscrete([10_000, 10_000])


def make_counts(action_space, observation_space=PAIR):
    th.manual_seed(0)
    return ActionCounts(ObservationLayout(observation_space), make_head(action_space))


def test_a_first_try_is_of_a_new_action_at_a_familiar_observation():
    counts, here, there = make_counts(spaces.Discrete(3)), th.tensor([[1, 2]]), th.tensor([[2, 1]])
    steps = [(here, 0), (here, 0), (there, 2), (here, 2), (here, 2), (here, 0)]
    assert [counts.add(seen, th.tensor([[action]])).item() for seen, action in steps] == [0, 0, 0, 1, 0, 0]
    assert counts.of_all(th.cat([here, there, 2 * here])).tolist() == [[3, 0, 2], [0, 0, 1], [0, 0, 0]]


def test_each_choice_counts_by_itself_and_each_part_of_an_observation_tells():
    counts = make_counts(spaces.MultiDiscrete([2, 3]), spaces.Dict(cell=spaces.Discrete(5), load=PAIR))
    seen = {"cell": th.tensor([4, 3]), "load": th.zeros(2, 2)}
    counts.add(seen, th.tensor([[1, 2], [0, 0]]))
    counts.add(seen, th.tensor([[1, 0], [0, 0]]))
    assert counts.of_all(seen).tolist() == [[0, 2, 1, 0, 1], [2, 0, 2, 0, 0]]
    assert counts.of(seen, th.tensor([[1, 2], [1, 0]])).tolist() == [[2, 1], [0, 2]]
    assert not counts.of_all(seen | {"load": th.ones(2, 2)}).any()


def test_rarity_is_one_over_the_root_of_the_count_over_its_mean():
    counts, seen = make_counts(spaces.Discrete(3)), th.ones(3, 2)
    for action in (0, 0, 0, 0, 1):
        counts.add(seen[:1], th.tensor([[action]]))
    assert counts.rarity(seen, th.tensor([[0], [1], [2]]), None).tolist() == pytest.approx([-0.4, 0.2, 0.2], abs=1e-5)


def test_a_revisit_is_a_step_to_what_its_own_window_has_shown():
    cells = th.tensor([[1, 1, 2, 3, 2, 4], [5, 4, 3, 2, 1, 5]]).T
    windows = SimpleNamespace(observations=cells, mask=th.ones(5, 2))
    revisits = make_counts(spaces.Discrete(3), spaces.Discrete(6)).revisits(windows)
    assert revisits.view(5, 2).T.tolist() == [[1, 0, 0, 1, 0], [0, 0, 0, 0, 1]]


def test_a_full_table_makes_no_new_observation_look_familiar():
    counts = make_counts(spaces.Discrete(4))
    counts.add(th.randint(10_000, (500_000, 2)), th.randint(4, (500_000, 1)))
    assert (counts.counts > 0).float().mean() > 0.99
    assert counts.of_all(th.randint(10_000, (1000, 2))).sum() <= 5


@pytest.mark.parametrize("agent", AGENTS)
def test_a_replayed_step_finds_the_count_that_acting_left(agent):
    model = AGENTS[agent](Sampled(spaces.MultiDiscrete([3, 50]))).learn(24)
    batch = model._perceive(model.replay_buffer.sample(8))
    batch = batch.padded or batch
    found = model.policy.explorer.counts.of(batch.observations, batch.actions)[:, 0]
    assert (found if batch.mask is None else found[batch.mask > 0]).min() >= 1
