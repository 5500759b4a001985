"""Demonstrations reach the buffer whole, from any source, with the model's own options and memory."""

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from helpers import AGENTS, BOX, IMAGE, OBSERVATIONS, At, Counter, Masked, Sampled, randomize, round_trip, small, with_memory
from sb3_options import SVQN, VMOC, ResumableCheckpoint
from sb3_options.common import demonstrating
from sb3_options.svqn import SequenceReplayBuffer
from zoo_plugin.demonstrations import AddDemonstrations


def episode(number, length, terminated=True, **changes):
    fields = {
        "observations": [np.float32([number, time]) for time in range(length + 1)],
        "actions": [np.float32([-2, 0.5 * (time % 6)]) for time in range(length)],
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
        buffers = [EpisodeBuffer(**one, truncations=(np.arange(len(one["rewards"])) == 3), infos={}) for one in arrays]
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
        (
            [episode(1, 3), episode(2, 3, actions=[[0, 0], [57, 0], [0, 0]])],
            r"Demonstration 1: Step 1 has \[57 +0\] as its action",
        ),
        ([episode(1, 3, observations=[[0, 0], [0, 0], [0, np.inf], [0, 0]])], "Demonstration 0: Step 2 has"),
        ([episode(1, 3, truncations=[1, 0, 0])], "truncations end it at step 0"),
        ([episode(1, 3, observations=[np.zeros(2)] * 4)], "Keep a copy of each"),
        ([episode(1, 3, action_masks=np.ones((3, 2), bool))], "needs Discrete actions"),
        ([episode(1, 1001)], "Raise buffer_size"),
    ],
)
def test_a_bad_demonstration_is_refused_and_nothing_is_added(source, message):
    model = small(VMOC, Counter(action_space=BOX))
    with pytest.raises(ValueError, match=message):
        model.add_demonstrations(source)
    assert model.replay_buffer.size() == 0


@pytest.mark.parametrize(
    ("space", "value"),
    [(spaces.Discrete(16), 99), (spaces.Discrete(16), 1.5), (spaces.MultiBinary(1), [2]), (IMAGE, np.full(IMAGE.shape, 0.5))],
)
def test_an_observation_that_its_space_does_not_hold_is_refused_with_its_step(space, value):
    given = episode(1, 2, observations=[space.sample(), value, space.sample()])
    with pytest.raises(ValueError, match=r"(?s)Demonstration 0: Step 1 has .* as 'observation'"):
        small(SVQN, Sampled(space, BOX)).add_demonstrations([given])


@pytest.mark.parametrize("algorithm", [SAC, SVQN])
@pytest.mark.parametrize(("column", "value"), [("rewards", np.nan), ("actions", 57.0)])
def test_a_buffer_passes_the_same_checks(algorithm, column, value):
    source = algorithm("MlpPolicy", Counter(action_space=BOX), buffer_size=99, learning_starts=99).learn(12).replay_buffer
    getattr(source, column)[7] = value
    with pytest.raises(ValueError, match="Demonstration 1: Step 2 has"):
        small(VMOC, Counter(action_space=BOX)).add_demonstrations(source)


@pytest.mark.parametrize("source", ["minari", "buffer"])
@pytest.mark.parametrize("kind", ["action", "observation"])
def test_a_source_that_declares_other_bounds_is_refused(source, kind, tmp_path, monkeypatch):
    expert = Counter(action_space=BOX)
    setattr(expert, f"{kind}_space", spaces.Box(-4, 6, (2,), np.float32))
    if source == "minari":
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
        arrays = {key: np.array(value) for key, value in episode(1, 3).items()}
        declared = {"observation_space": expert.observation_space, "action_space": expert.action_space}
        with pytest.warns(UserWarning):
            given = minari.create_dataset_from_buffers(
                "own-v0", [EpisodeBuffer(**arrays, truncations=np.zeros(3, bool), infos={})], **declared
            )
    else:
        given = SAC("MlpPolicy", expert, buffer_size=9, learning_starts=9).learn(4).replay_buffer
    with pytest.raises(ValueError, match=rf"{kind}s are from Box\(-4"):
        small(VMOC, Counter(action_space=BOX)).add_demonstrations(given)


def test_a_buffer_s_masks_and_breaks_come_with_its_steps():
    source = small(SVQN, Masked(), learning_starts=99).learn(16).learn(8).replay_buffer
    buffer = small(VMOC, Masked()).add_demonstrations(source).replay_buffer
    for name in ("illegal_actions", "episode_steps", "actions"):
        assert np.array_equal(buffer.columns[name][:24], source.columns[name][:24])
    assert np.array_equal(*(one.final_frames[15, 0]["illegal_actions"] for one in (buffer, source)))


def test_an_action_that_its_own_mask_forbids_is_refused():
    given = episode(1, 2, actions=[0, 1], action_masks=[[1, 1, 1], [1, 0, 1]])
    with pytest.raises(ValueError, match=r"Step 1 has 1 .* mask forbids"):
        small(SVQN, Counter()).add_demonstrations([given])


def test_a_normalizer_inside_a_frame_stack_is_refused():
    model = small(SVQN, VecFrameStack(VecNormalize(make_vec_env(lambda: Counter(action_space=BOX))), 2))
    with pytest.raises(ValueError, match="VecNormalize outermost"):
        model.add_demonstrations([episode(1, 3)])


class Watching(SequenceReplayBuffer):
    rows_seen = 0

    def add(self, *args, **kwargs):
        self.rows_seen += 1
        super().add(*args, **kwargs)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_rows_written_at_once_are_those_that_a_user_s_own_add_gets(n_envs):
    def filled(**settings):
        model = small(
            SVQN, make_vec_env(lambda: Counter(action_space=BOX), n_envs), buffer_size=36, learning_starts=99, **settings
        )
        return model.learn(24).add_demonstrations([episode(7, 9), episode(8, 11, terminated=False)]).replay_buffer

    at_once, one_by_one = filled(), filled(replay_buffer_class=Watching)
    assert one_by_one.rows_seen == (24 + 20 + 2 * (n_envs > 1)) // n_envs and at_once.full
    np.testing.assert_equal(at_once.columns, one_by_one.columns)
    np.testing.assert_equal(at_once.final_frames, one_by_one.final_frames)


def test_a_long_episode_is_followed_in_pieces_that_each_have_a_run_up(monkeypatch):
    def states():
        return (
            small(SVQN, Counter(action_space=BOX))
            .add_demonstrations([episode(1, 200, observations=np.sin(np.arange(402)).reshape(-1, 2)), episode(2, 9)])
            .replay_buffer.columns["states"]
        )

    whole = states()
    monkeypatch.setattr(demonstrating, "_LONGEST_PIECE", 64)
    assert np.allclose(states(), whole, atol=2e-3) and whole[1:200].any(-1).all()


@pytest.mark.parametrize("n_steps", [900, 1000])
def test_a_checkpoint_holds_the_demonstrations_that_the_zoo_adds(n_steps, tmp_path):
    source = SAC("MlpPolicy", Counter(action_space=BOX), buffer_size=1000, learning_starts=9999).learn(n_steps)
    source.save_replay_buffer(tmp_path / "expert.pkl")

    def run():
        model = small(VMOC, Counter(action_space=BOX), learning_starts=999)
        return model.learn(200, [ResumableCheckpoint(tmp_path / "run", 200), AddDemonstrations(str(tmp_path / "expert.pkl"))])

    first, resumed = run().replay_buffer, run().replay_buffer
    np.testing.assert_equal(resumed.columns, first.columns)
    np.testing.assert_equal(resumed.next_observations, first.next_observations)
    assert resumed.full and resumed.rewards.all()


@pytest.mark.parametrize("how", ["reset", "load"])
def test_and_a_buffer_that_a_callback_has_replaced(how, tmp_path):
    small(VMOC, Counter(3), learning_starts=999).learn(100).save_replay_buffer(tmp_path / "other")

    def run():
        model = small(VMOC, Counter(7), learning_starts=999, train_freq=1)
        change = model.replay_buffer.reset if how == "reset" else lambda: model.load_replay_buffer(tmp_path / "other")
        return model.learn(40, [ResumableCheckpoint(tmp_path / "run", 10), At(32, lambda _: change())]).replay_buffer

    first, resumed = run(), run()
    np.testing.assert_equal(resumed.next_observations, first.next_observations)
    assert np.array_equal(resumed.rewards[: first.size()], first.rewards[: first.size()])
