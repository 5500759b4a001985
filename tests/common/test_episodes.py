"""What reaches the buffer from a real run: episode boundaries, breaks, and bad numbers."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from helpers import BOTH, Counter, Sampled, StopAt, small, weights
from sb3_options import SVQN, VMOC, evaluate_policy


@pytest.mark.parametrize("algorithm", BOTH)
def test_each_env_s_state_resets_at_its_own_episode_s_start_and_only_there(algorithm):
    env = DummyVecEnv([lambda length=length: Counter(length) for length in (3, 5, 8)])
    buffer = small(algorithm, env).learn(120).replay_buffer
    starts = np.arange(40)[:, None] % [3, 5, 8] == 0
    if algorithm is VMOC:
        np.testing.assert_array_equal(buffer.previous_options[:40] == -1, starts)
        np.testing.assert_array_equal(buffer.previous_options[1:40][~starts[1:]], buffer.options[:39][~starts[1:]])
    else:
        np.testing.assert_array_equal(~buffer.columns["states"][:40].any(-1), starts)
        np.testing.assert_array_equal(buffer.previous_actions[:40, :, 0] == -1, starts)


def test_a_burn_in_longer_than_the_episodes_stays_within_one():
    batch = small(SVQN, Counter(4), burn_in=10).learn(60).replay_buffer.sample(200)
    episodes = th.cat([batch.burn_in.observations, batch.observations])[..., 0]
    assert (episodes == episodes[0]).all()


def test_a_window_at_the_first_step_written_has_the_initial_state():
    batch = small(SVQN, Counter(), burn_in=2).learn(8).replay_buffer.windows(np.array([0]), np.array([0]))
    assert batch.states.tolist() == [[0.0] * 8] and not batch.burn_in.mask.any()


def test_windows_stay_consecutive_over_three_laps_of_the_ring():
    batch = small(SVQN, Counter(500), buffer_size=128, learning_starts=999).learn(400).replay_buffer.sample(2000)
    assert (batch.observations[..., 1].diff(dim=0)[:4][batch.mask > 0] == 1).all()


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("truncate", [False, True])
def test_only_a_time_limit_bootstraps_and_from_the_true_last_observation(truncate, normalize):
    env = DummyVecEnv([lambda: Counter(5, truncate)])
    batch = small(VMOC, VecNormalize(env) if normalize else env, n_steps=1).learn(40).replay_buffer.sample(300)
    last = batch.observations[:, 1] == 4
    np.testing.assert_allclose(batch.next_observations, batch.observations + th.tensor([0, 1]), atol=1e-4)
    assert last.any() and (batch.dones[:, 0] == (last & (not truncate))).all()


@pytest.mark.parametrize("algorithm", BOTH)
def test_three_step_targets_sum_three_rewards(algorithm):
    batch = small(algorithm, Counter(10), n_steps=3, gamma=0.5).learn(40).replay_buffer.sample(300)
    times = batch.observations[:, 1] if algorithm is VMOC else batch.observations[:4, :, 1]
    assert set(batch.rewards[times == 0].flatten().tolist()) == {1 + 2 / 2 + 3 / 4}


class Still(Counter):
    """Always looks the same, so the buffer cannot see a break for itself."""

    def observe(self):
        return np.zeros(2, np.float32)


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("how", ["learn again", "reload", "set_env", "stopped", "no break"])
def test_nothing_spans_a_break(algorithm, how, tmp_path):
    model = small(algorithm, Still(1000), train_freq=1, optimize_memory_usage=True)
    model.learn(*((99, StopAt(10)) if how == "stopped" else (10,)))
    if how == "reload":
        model.save_replay_buffer(tmp_path / "buffer")
        model.load_replay_buffer(tmp_path / "buffer")
    elif how == "set_env":
        model.set_env(Still(1000))
    model.learn(5, reset_num_timesteps=how == "learn again")
    buffer = model.replay_buffer
    assert buffer.episode_steps[:15, 0].tolist() == [
        *range(10),
        *(range(10, 15) if how in ("stopped", "no break") else range(5)),
    ]
    assert not buffer.dones.any()


@pytest.mark.parametrize("algorithm", BOTH)
def test_vecnormalize_normalises_its_keys_once_and_the_others_not_at_all(algorithm):
    space = spaces.Dict(
        {key: spaces.Box(100, 101, (2,)) for key in "ab"} | {"image": spaces.Box(0, 255, (36, 36, 1), np.uint8)}
    )
    env = VecNormalize(DummyVecEnv([lambda: Sampled(space)]), norm_obs_keys=["a"])
    model = small(algorithm, env).learn(40)
    observations = model.replay_buffer.sample(8, env).observations
    inputs = model.policy.preprocessor(observations)
    assert inputs["a"].abs().max() < 5 and th.equal(inputs["a"], observations["a"]) and inputs["b"].min() >= 100


@pytest.mark.parametrize("algorithm", BOTH)
def test_the_policy_normalises_observations_by_itself(algorithm):
    space = spaces.Box(np.array([1e4, 0], np.float32), np.array([1e4 + 100, 1e-3], np.float32))
    model = small(algorithm, Sampled(space)).learn(200)
    inputs = model.policy.preprocessor(th.as_tensor(model.replay_buffer.observations[:200, 0]))
    assert inputs.mean(0).abs().max() < 0.3 and (inputs.std(0) - 1).abs().max() < 0.3


class Spoilt(gym.Wrapper):
    def __init__(self, what, value):
        super().__init__(Sampled(spaces.Dict({"x": spaces.Box(0, 1, (2,)), "n": spaces.Discrete(2)})))
        self.what, self.value, self.steps = what, value, 0

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        self.steps += 1
        if self.steps == 250:
            reward = self.value if self.what == "reward" else reward
            observation |= {"x": {"x": np.array([0, self.value])}, "last": {"x": np.array([0, self.value])}}.get(self.what, {})
            observation |= {"n": self.value} if self.what == "n" else {}
            truncated = self.what == "last"
        return observation, reward, terminated, truncated, info


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize(
    ("what", "value", "named"),
    [
        ("x", np.nan, "in 'x'"),
        ("last", -np.inf, "in 'x'"),
        ("reward", np.inf, "as the reward"),
        ("n", 2, "in 'n', outside its space,"),
    ],
)
def test_a_bad_number_from_the_env_stops_training_and_spoils_nothing(algorithm, what, value, named):
    model = small(algorithm, DummyVecEnv([lambda: Spoilt(None, 0), lambda: Spoilt(what, value)]), train_freq=50)
    with pytest.raises(ValueError, match=f"Env 1 returned {value} {named} at step 500"):
        model.learn(600)
    buffer = model.replay_buffer
    stored = [*buffer.columns.values(), *(part for frame in buffer.final_frames.values() for part in frame.values())]
    assert weights(model).isfinite().all() and all(np.isfinite(array).all() for array in stored)


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("optimizer", [th.optim.Adam, th.optim.RMSprop])
def test_a_loss_that_is_not_finite_never_reaches_the_weights(algorithm, optimizer):
    model = small(algorithm, Counter(), policy_kwargs={"optimizer_class": optimizer}).learn(40)
    before = [parameter.clone() for parameter in model.policy.network_parameters]
    model.replay_buffer.rewards[:] = np.inf
    with pytest.raises(ValueError, match=r"diverged at step 40.*critic_loss is (nan|inf)"):
        model.train(2)
    assert all(map(th.equal, model.policy.network_parameters, before))
    assert weights(model).isfinite().all()


class Evaluate(BaseCallback):
    def _on_rollout_end(self):
        if self.num_timesteps == 8:
            evaluate_policy(self.model, self.model.get_env(), 1)

    def _on_step(self):
        return True


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("in_callback", [False, True])
def test_an_evaluation_on_the_training_env_cuts_the_episode(algorithm, in_callback):
    model = small(algorithm, Counter(20)).learn(16 if in_callback else 8, Evaluate() if in_callback else None)
    if not in_callback:
        evaluate_policy(model, model.get_env(), 1)
        model.learn(8, reset_num_timesteps=False)
    buffer = model.replay_buffer
    assert (buffer.next_observations - buffer.observations[:16] == [0, 1]).all()
    assert buffer.episode_steps[:16, 0].tolist() == [*range(8)] * 2


@pytest.mark.parametrize("algorithm", BOTH)
def test_frames_stacked_over_a_normalizer_are_replayed_as_the_policy_saw_them(algorithm):
    model = small(algorithm, VecFrameStack(VecNormalize(make_vec_env(Counter)), 3)).learn(44)
    assert model._n_updates == 6 and np.allclose(model.replay_buffer.next_observations[-1], model._last_obs)
    assert model._prepare_update(8)[0].observations.abs().max() <= np.abs(model.replay_buffer.next_observations).max()
