"""The echo: what it holds, and that training works out the same one as acting."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from helpers import BOX, IMAGE, Sampled, small
from sb3_options import DSQN, SVQN
from sb3_options.learner.perception import echo_states
from sb3_options.networks.echo import Echo
from sb3_options.support.spaces import ObservationLayout


@pytest.mark.parametrize("delay", [0, 30, 100])
def test_an_earlier_input_can_be_read_off_linearly(delay):
    th.manual_seed(0)
    signs = th.randn(120, 2000, 2).sign()
    states, wanted = Echo(ObservationLayout(BOX), 1).after(signs).double(), signs[-1 - delay, :, :1].double()
    assert (states @ th.linalg.lstsq(states, wanted, driver="gelsd").solution - wanted).var() < 1e-3


def test_a_single_input_turns_and_fades_as_documented():
    echo = Echo(ObservationLayout(spaces.Box(-1, 1, (1,))), 1)
    state = echo.step(th.ones(1, 1), th.zeros(1, echo.state_size))
    for _ in range(10):
        state = echo.step(th.zeros(1, 1), state)
    angle, size = 10 * np.pi * 1.5 / 64, np.exp(-10 / 128)
    assert state[0, 2:4].tolist() == pytest.approx([size * np.cos(angle), size * np.sin(angle)], abs=1e-5)
    assert state[0, -4:].tolist() == pytest.approx([(1 - 1 / steps) ** 10 for steps in (4, 16, 64, 256)], abs=1e-5)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("row", [0, 3, 7, 12])
def test_a_window_gets_the_echo_of_its_own_episode(row, normalized):
    space = spaces.Dict(image=IMAGE, vector=BOX, word=spaces.Discrete(3))
    env = make_vec_env(lambda: Sampled(space), 2)
    model = small(SVQN, VecNormalize(env, norm_obs_keys=["vector"]) if normalized else env).learn(40)
    policy, buffer, normalizer = model.policy, model.replay_buffer, model.get_vec_normalize_env()
    state = policy.initial_state(1)
    for step in range(row - row % 7, row + 1):
        observation = {key: part[step, 1] for key, part in buffer.observations.items()}
        observation = normalizer.normalize_obs(observation) if normalized else observation
        state = policy.step(policy.obs_to_tensor(observation)[0], tuple(map(th.as_tensor, state)), True)[1]
    replayed = echo_states(policy.encoder, policy.belief.echo, buffer.windows(np.array([row]), np.array([1]), normalizer))[0]
    assert policy.belief.echo.keys == ["vector", "word"] and replayed.abs().max() > 0.5
    th.testing.assert_close(replayed, state[0].detach()[:, 8 : 8 + replayed.shape[1]], atol=1e-4, rtol=1e-4)


def test_it_is_left_out_or_refused_where_it_can_hold_nothing():
    assert small(SVQN, Sampled(IMAGE)).policy.belief.echo is small(DSQN, Sampled(BOX)).policy.belief.echo is None
    with pytest.raises(ValueError, match="at most 64 numbers"):
        small(SVQN, Sampled(IMAGE), policy_kwargs={"echo": True})
    with pytest.raises(ValueError, match="means no memory"):
        small(DSQN, Sampled(BOX), policy_kwargs={"echo": True})
