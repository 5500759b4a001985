"""What is stored is what the env showed, at every step that it took."""

import copy
import warnings

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecNormalize

from helpers import AGENTS, BOX, EVERY_AGENT, IMAGE, Counter, Masked, Sampled, weights
from sb3_options import DAC, SVQN, VMOC, MaskableEvalCallback
from sb3_options.support.spaces import parts


def steps_of(model):
    """The stored observations and next observations: two (steps, envs, ...)."""
    if hasattr(model, "replay_buffer"):
        return model.replay_buffer.observations[: model.replay_buffer.size()], model.replay_buffer.next_observations
    rollout = model.rollout_buffer.stack()
    return rollout.observations, rollout.next_observations


class OneArray(Counter):
    def __init__(self):
        super().__init__(3, truncate=True)
        self.array = np.zeros(2, np.float32)

    def observe(self):
        self.array[:] = super().observe()
        return self.array


class OneBatch(VecEnvWrapper):
    def reset(self):
        self.batch = self.venv.reset()
        return self.batch

    def step_wait(self):
        self.batch[:], *rest = self.venv.step_wait()
        return self.batch, *rest


@pytest.mark.parametrize("agent", EVERY_AGENT)
@pytest.mark.parametrize(
    "make_env",
    [OneArray, lambda: make_vec_env(OneArray, 2), lambda: OneBatch(make_vec_env(Counter, 2))],
    ids=["env", "envs", "batch"],
)
def test_an_env_may_write_each_observation_into_one_array(agent, make_env):
    observations, following = steps_of(EVERY_AGENT[agent](make_env()).learn(16))
    assert (following - observations == [0, 1]).all()


@pytest.mark.parametrize("agent", ["svqn", "dac"])
@pytest.mark.parametrize(("make_env", "overwrites"), [(OneArray, True), (Counter, False)])
def test_where_another_process_has_overwritten_the_last_observation_that_is_named(agent, make_env, overwrites):
    env = SubprocVecEnv([make_env], "fork")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        EVERY_AGENT[agent](env).learn(32)
    env.close()
    assert sum("into one array" in str(warning.message) for warning in caught) == overwrites


@pytest.mark.parametrize("agent", AGENTS)
def test_the_step_at_which_a_callback_stops_the_run_is_stored(agent):
    model = AGENTS[agent](Counter(5))
    for _ in range(3):
        model.learn(99, StopTrainingOnMaxEpisodes(1), reset_num_timesteps=False)
    assert model.replay_buffer.rewards[: model.replay_buffer.size(), 0].tolist() == [1, 2, 3, 4, 5] * 3
    assert [episode["r"] for episode in model.ep_info_buffer] == [15] * 3


@pytest.mark.parametrize("agent", EVERY_AGENT)
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "MountainCar-v0"])
def test_two_calls_of_learn_give_the_weights_of_one(agent, env_id):
    once = weights(EVERY_AGENT[agent](env_id).learn(128))
    assert th.equal(weights(EVERY_AGENT[agent](env_id).learn(64).learn(64, reset_num_timesteps=False)), once)


@pytest.mark.parametrize("agent", EVERY_AGENT)
@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_whole_numbers_under_vecnormalize_are_acted_on_as_fractions_and_stored_whole(agent, dtype):
    env = VecNormalize(DummyVecEnv([lambda: Sampled(spaces.Box(0, 200, (2,), dtype), BOX)]))
    model, seen = EVERY_AGENT[agent](env), []
    model.policy.preprocessor.register_forward_pre_hook(lambda _, inputs: seen.extend(parts(inputs[0]).values()))
    model.learn(32)
    assert all(batch.is_floating_point() for batch in seen) and (seen[-1] % 1 != 0).all()
    assert not np.array_equal(*(model.predict(np.float32([x, x]), deterministic=True)[0] for x in (0.2, 0.7)))
    if agent in AGENTS:
        twin = Sampled(spaces.Box(0, 200, (2,), dtype))
        shown = np.array([twin.observe() for _ in range(8)])
        assert np.array_equal(steps_of(model)[1][:7, 0], shown[1:])


@pytest.mark.parametrize("algorithm", [VMOC, SVQN, DAC])
@pytest.mark.parametrize(
    ("policy", "space"), [("CnnPolicy", IMAGE), ("MultiInputPolicy", spaces.Dict(image=IMAGE, place=BOX))]
)
def test_images_that_vecnormalize_has_made_floats_are_refused_by_its_name(algorithm, policy, space):
    with pytest.raises(ValueError, match="VecNormalize norm_obs=False"):
        algorithm(policy, VecNormalize(make_vec_env(lambda: Sampled(copy.deepcopy(space)))))


def test_an_evaluation_on_the_normalised_training_env_leaves_the_step_before_it_whole():
    env = VecNormalize(make_vec_env(lambda: Counter(20)))
    model = AGENTS["svqn"](env).learn(16, MaskableEvalCallback(env, eval_freq=6, n_eval_episodes=1, verbose=0))
    observations, following = steps_of(model)
    assert (following - observations == [0, 1]).all() and (model.replay_buffer.rewards[:16] == following[..., 1]).all()


@pytest.mark.parametrize("masks", [[0, 1, 2, 3], [0.1, 0.2, 0.3, 0.4], None, [[True], [True, False]], "yes"])
def test_masks_in_another_form_are_named(masks):
    env = Masked()
    env.action_masks = lambda: masks
    with pytest.raises(ValueError, match="True or False for each of the 4 actions"):
        AGENTS["svqn"](env).learn(4)
