"""The automatic discount, whose horizon grows on grids."""

import pytest
from gymnasium import spaces

from helpers import BOX, GRID, IMAGE, Sampled, round_trip, small
from sb3_options import DRQN, SVQN


def replayed_discount(model):
    """That of one step. No episode of ``Sampled`` terminates."""
    return pytest.approx(model.replay_buffer.sample(16).discounts.max().item())


@pytest.mark.parametrize("algorithm", [SVQN, DRQN])
def test_on_a_grid_it_rises_with_the_updates_and_outlives_a_save(algorithm, tmp_path):
    def make():
        return small(algorithm, Sampled(GRID))

    assert replayed_discount(make().learn(16)) == 0.9
    model = round_trip(make().learn(32), make, tmp_path)
    for n_updates, discount in [(20_000, 0.95), (80_000, 0.98), (180_000, 0.99), (10**7, 0.99)]:
        model._n_updates = n_updates
        model.train(1)
        assert replayed_discount(model) == discount == pytest.approx(model.logger.name_to_value["train/gamma"])
    model.save(tmp_path / "late")
    assert algorithm.load(tmp_path / "late").replay_buffer.gamma == 0.99


@pytest.mark.parametrize(("space", "actions"), [(GRID, BOX), (BOX, None), (IMAGE, None), (spaces.Discrete(500), None)])
def test_elsewhere_it_is_a_number(space, actions):
    model = small(SVQN, Sampled(space, actions)).learn(32)
    assert model.gamma == 0.99 == replayed_discount(model)


def test_a_number_stays_as_it_is_given_or_assigned():
    model = small(SVQN, Sampled(GRID), gamma=0.999).learn(32)
    assert replayed_discount(model) == 0.999
    model.gamma = "auto"
    assert model.replay_buffer.gamma == pytest.approx(0.9, abs=1e-4)
    model.gamma = 0.5
    assert replayed_discount(model.learn(8, reset_num_timesteps=False)) == 0.5
