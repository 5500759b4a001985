"""Demonstrations reach the buffer whole, from any source, with the model's own options and memory."""

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env

from helpers import AGENTS, BOX, Counter, Sampled, randomize, round_trip, small, with_memory
from sb3_options import SVQN, VMOC
from test_sb3_api import OBSERVATIONS


def episode(number, length, terminated=True, **changes):
    fields = {
        "observations": [np.float32([number, time]) for time in range(length + 1)],
        "actions": [np.float32([-2, 0.5 * time]) for time in range(length)],
        "rewards": [10.0 * number + time for time in range(length)],
        "terminations": [terminated and time == length - 1 for time in range(length)],
    }
    return fields | changes


def stored(model):
    """Each distinct transition, with its action as the env takes it, and whether the task ended."""
    buffer, filled = model.replay_buffer, slice(model.replay_buffer.size())
    actions = model.policy.to_env_actions(buffer.actions[filled].reshape(-1, buffer.action_dim))
    columns = (
        buffer.observations[filled],
        buffer.next_observations,
        actions,
        buffer.rewards[filled],
        (buffer.dones - buffer.timeouts)[filled],
    )
    return {tuple(row) for row in np.hstack([column.reshape(len(actions), -1) for column in columns]).astype(float).round(3)}


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("source", ["list", "minari"])
def test_episodes_are_stored_whole_with_any_number_of_envs(n_envs, source, tmp_path, monkeypatch):
    episodes = [episode(1, 3), episode(2, 4, terminated=False)]
    if source == "minari":
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
        arrays = [{key: np.array(value) for key, value in one.items()} for one in episodes]
        buffers = [EpisodeBuffer(**one, truncations=~one["terminations"], infos={}) for one in arrays]
        with pytest.warns(UserWarning):
            minari.create_dataset_from_buffers(
                "own-v0", buffers, observation_space=Counter().observation_space, action_space=BOX
            )
        episodes = minari.load_dataset("own-v0")
    model = small(VMOC, make_vec_env(lambda: Counter(action_space=BOX), n_envs)).add_demonstrations(episodes)
    steps = [(number, time) for number, length in ((1, 3), (2, 4)) for time in range(length)]
    assert stored(model) == {(n, t, n, t + 1, -2, 0.5 * t, 10 * n + t, (n, t) == (1, 2)) for n, t in steps}
    assert model.learn(36)._n_updates > 0


@pytest.mark.parametrize(
    ("algorithm", "action_space", "settings"),
    [
        (SAC, BOX, {}),
        (DQN, spaces.Discrete(3), {}),
        (
            DQN,
            spaces.Discrete(3),
            {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
        ),
        (SVQN, spaces.Discrete(3, start=-1), {"sequence_length": 2}),
    ],
)
def test_a_replay_buffer_that_has_wrapped_is_read_in_order(algorithm, action_space, settings):
    envs = make_vec_env(lambda: Counter(action_space=action_space), 2)
    source = algorithm("MlpPolicy", envs, buffer_size=24, learning_starts=999, **settings).learn(32).replay_buffer
    model = small(SVQN, Counter(action_space=action_space)).add_demonstrations(source)
    first, played = 4 + bool(settings.get("optimize_memory_usage")), envs.get_attr("actions")
    kept = [
        (step // 5 + 1, step % 5, np.ravel(actions[step]).astype(float).round(3))
        for actions in played
        for step in range(first, 16)
    ]
    # Where SB3 stores observations once, an episode's last one is lost under the next one's first.
    after = (lambda n, t: (n + 1, 0) if t == 4 else (n, t + 1)) if first == 5 else lambda n, t: (n, t + 1)
    assert stored(model) == {(n, t, *after(n, t), *action, t + 1, t == 4) for n, t, action in kept}
    assert model.replay_buffer.episode_steps.max() == 4


def test_a_dict_buffer_with_images_is_read():
    expert = DQN("MultiInputPolicy", Sampled(spaces.Dict(image=OBSERVATIONS["image"], word=spaces.Discrete(5))), buffer_size=9)
    model = small(SVQN, expert.learn(8).env).add_demonstrations(expert.replay_buffer)
    for key, part in model.replay_buffer.next_observations.items():
        assert np.array_equal(part.ravel(), expert.replay_buffer.next_observations[key][:8].ravel())


def test_steps_get_the_model_s_own_options_and_memory():
    model = with_memory(Counter(action_space=BOX))
    randomize(model.policy, 0.3)
    buffer, state = model.add_demonstrations([episode(1, 40)]).replay_buffer, model.policy.initial_state(1)
    for time in range(40):
        assert np.allclose(buffer.columns["states"][time], state[1], atol=2e-3)
        state = (*model.predict(np.float32([1, time]), state)[1][:2], buffer.actions[time])
    assert np.array_equal(buffer.previous_options[1:40], buffer.options[:39]) and len(np.unique(buffer.options)) > 1
    assert np.array_equal(buffer.previous_actions[1:40], buffer.actions[:39])
    with pytest.warns(UserWarning, match="add_demonstrations"):
        buffer.add(np.zeros((1, 2)), np.ones((1, 2)), np.zeros((1, 2)), np.zeros(1), np.zeros(1), [{}])


@pytest.mark.parametrize("agent", ["skills", "svqn"])
def test_a_resumed_script_holds_its_demonstrations_once(agent, tmp_path):
    def make():
        return AGENTS[agent](Counter(action_space=BOX)).add_demonstrations([episode(9, 5)])

    assert round_trip(make().learn(32), make, tmp_path).replay_buffer.size() == 37


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("expert.pkl", "a Minari dataset"),
        ([episode(1, 3), {"obs": []}], "Demonstration 1: .* with observations, actions"),
        ([episode(1, 3, observations=np.zeros((3, 2)))], "the last observation too"),
        ([episode(1, 3, observations=np.zeros((4, 5)))], "Unexpected shape"),
        ([episode(1, 3, actions=[0, 1, 2])], "are not actions of Box"),
        ([episode(1, 3, rewards=[0, np.nan, 0])], "NaN"),
        ([episode(1, 3, terminations=[0, 1, 0])], "Split it"),
        ([episode(1, 1001)], "Raise buffer_size"),
    ],
)
def test_a_bad_demonstration_is_refused_and_nothing_is_added(source, message):
    model = small(VMOC, Counter(action_space=BOX))
    with pytest.raises(ValueError, match=message):
        model.add_demonstrations(source)
    assert model.replay_buffer.size() == 0
