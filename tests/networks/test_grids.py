"""Grids, which agents with memory centre and see beside their core."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

from helpers import BOX, GRID, IMAGE, Sampled, round_trip, small
from sb3_options import DRQN, SVQN
from sb3_options.networks.normalization import Center, OneHot

PLANES = spaces.Box(0, 1, (5, 5, 3), bool)


class OwnExtractor(FlattenExtractor):
    pass


def test_a_code_that_never_changes_becomes_zero():
    step = Center(OneHot(spaces.MultiDiscrete([2, 3])), (5,))
    assert step(th.tensor([[1, 2]])).tolist() == [[0, 1, 0, 0, 1]]
    step.update(th.tensor([[1, 0], [1, 0], [1, 1], [1, 2]]))
    assert step(th.tensor([[1, 2]])).tolist() == [[0, 0, -0.5, -0.25, 0.75]]


@pytest.mark.parametrize(
    ("algorithm", "space", "mean"),
    [(SVQN, GRID, 1 / 3), (SVQN, PLANES, 0.5), (DRQN, spaces.Dict(grid=spaces.MultiBinary([9, 9]), vector=BOX), 0.5)],
    ids=["ids", "planes", "bits"],
)
def test_a_grid_is_centred_shown_saved_and_resumed(algorithm, space, mean, tmp_path):
    def make():
        return small(algorithm, Sampled(space))

    model = round_trip(make().learn(32), make, tmp_path)
    center = model.policy.average.preprocessor.steps[0].center.mean.flatten().numpy()
    assert center.mean() == pytest.approx(mean, abs=0.05)
    observation = space.sample()
    codes = spaces.flatten(space, observation)[: len(center)]
    shown = model.belief(observation)[-spaces.flatdim(space) - 2 * isinstance(space, spaces.Dict) :]
    np.testing.assert_allclose(shown[: len(center)], codes - center, atol=1e-6)


@pytest.mark.parametrize(
    ("space", "policy_kwargs"),
    [
        (spaces.MultiDiscrete([8] * 8), {}),
        (spaces.Discrete(100), {}),
        (spaces.Box(0, 1, (10, 10)), {}),
        (IMAGE, {}),
        (GRID, {"normalize_observations": False}),
        (GRID, {"q_input": "latent"}),
        (GRID, {"features_extractor_class": OwnExtractor}),
    ],
)
def test_all_else_is_left_as_it_is(space, policy_kwargs):
    policy = small(SVQN, Sampled(space), policy_kwargs=policy_kwargs).policy
    assert policy.center_grids is False and not isinstance(policy.preprocessor.steps[0], Center)


def test_it_is_refused_where_it_cannot_work():
    with pytest.raises(ValueError, match="center_grids=True needs a grid"):
        small(SVQN, Sampled(BOX), policy_kwargs={"center_grids": True})
    with pytest.raises(ValueError, match="norm_obs=False"):
        small(SVQN, VecNormalize(make_vec_env(lambda: Sampled(PLANES))), policy_kwargs={"center_grids": True}).learn(32)
