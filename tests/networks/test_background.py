"""Images with their background subtracted."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from helpers import AGENTS, BOX, IMAGE, Counter, Sampled, round_trip, small
from sb3_options import DVRL, SVQN, VMOC
from sb3_options.networks.normalization import SubtractBackground, ToFloat

SUBTRACT = {"subtract_background": True}
PARTS = spaces.Dict(image=IMAGE, vector=BOX)


class Speck(gym.Env):
    """A grey scene with one slightly brighter pixel, on the left or the right. Naming the side pays 1."""

    observation_space, action_space = IMAGE, spaces.Discrete(2)

    def observe(self):
        self.side, frame = self.np_random.integers(2), np.full(IMAGE.shape, 150, np.uint8)
        frame[18, 12 + 12 * self.side] = 170
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.time = float(action == self.side), self.time + 1
        return self.observe(), reward, self.time == 10, False, {}


def frames(*rows):
    """Images of one channel and one row each."""
    return th.tensor(rows, dtype=th.uint8)[:, None, None]


def test_blank_frames_stay_out_of_the_statistics():
    step = SubtractBackground((1, 1, 2), ToFloat(1 / 255))
    step.update(frames([100, 20], [0, 0], [100, 36]))
    # The mean image is (100, 28), and the four deviations from it are 0, -8, 0 and 8.
    deviation = 32**0.5
    expected = [[4 / deviation, -8 / deviation], [0, 0], [-10, 0]]
    np.testing.assert_allclose(step(frames([104, 20], [0, 0], [0, 28]))[:, 0, 0], expected, atol=1e-4)

    before = step(frames([104, 20]))
    step.update(frames([0, 0]))
    assert th.equal(step(frames([104, 20])), before)


def test_each_frame_of_a_stack_can_be_missing():
    step = SubtractBackground((2, 1, 1), ToFloat())
    stacks = th.tensor([[10, 0], [30, 50], [0, 70]], dtype=th.uint8)[..., None, None]
    step.update(stacks)
    np.testing.assert_allclose(step(stacks)[..., 0, 0], [[-1, 0], [1, -1], [0, 1]], atol=1e-6)


def test_a_still_scene_is_scaled_to_one_grey_level():
    step = SubtractBackground((1, 1, 2), ToFloat(1 / 255))
    step.update(frames([100, 20], [100, 20]))
    np.testing.assert_allclose(step(frames([103, 20])).flatten(), [3, 0], atol=1e-4)


@pytest.mark.parametrize("algorithm", [SVQN, VMOC])
def test_a_speck_is_seen_only_without_its_background(algorithm):
    def score(**policy_kwargs):
        settings = {"learning_starts": 20, "buffer_size": 1000, "train_freq": 2, "learning_rate": 1e-3, "gamma": 0.0}
        batch = {"batch_size": 8, "sequence_length": 2} if algorithm is SVQN else {"batch_size": 16}
        model = algorithm("CnnPolicy", Speck(), policy_kwargs=policy_kwargs, seed=0, device="cpu", **settings, **batch)
        return evaluate_policy(model.learn(150), Monitor(Speck()), 20)[0]

    assert score() == 10 and score(subtract_background=False) < 7


@pytest.mark.parametrize("agent", AGENTS)
def test_the_background_is_learnt_saved_and_resumed(agent, tmp_path):
    def make():
        return AGENTS[agent](Sampled(PARTS, BOX), policy_kwargs=SUBTRACT)

    resumed = round_trip(make().learn(32), make, tmp_path)
    image = resumed.policy.encoder.preprocessor.steps[0]
    # The pixels are uniform.
    assert float(image.center.mean.mean()) == pytest.approx(0.5, abs=0.02)
    assert float(image.inverse_std) == pytest.approx(12**0.5, rel=0.2)


def test_an_image_that_only_the_critics_see_loses_its_background_too():
    model = small(SVQN, Sampled(PARTS), policy_kwargs=SUBTRACT | {"privileged_keys": ["image"]}).learn(32)
    assert float(model.policy.encoder.privileged.preprocessor.steps[0].center.mean.mean()) == pytest.approx(0.5, abs=0.02)


def test_it_is_refused_where_it_cannot_work():
    # DVRL reads a pixel as a probability.
    with pytest.raises(ValueError, match="Unknown policy_kwargs key 'subtract_background'"):
        DVRL("MultiInputPolicy", Sampled(IMAGE), policy_kwargs=SUBTRACT)
    with pytest.raises(ValueError, match="subtract_background=True needs uint8 images"):
        small(SVQN, Counter(), policy_kwargs=SUBTRACT)
    env = VecNormalize(make_vec_env(lambda: Sampled(PARTS)), norm_obs_keys=["vector"])
    with pytest.raises(ValueError, match="norm_obs=False"):
        small(SVQN, env, policy_kwargs=SUBTRACT).learn(32)
