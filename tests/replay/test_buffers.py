"""The replay buffers against a plain list of episodes."""

import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from helpers import Counter, Masked, small
from sb3_options import SVQN, VMOC
from sb3_options.replay.files import load_buffer, save_buffer
from sb3_options.replay.transfer import _send_packed
from sb3_options.support.nesting import flatten
from sb3_options.svqn import SequenceReplayBuffer
from sb3_options.vmoc import OptionReplayBuffer

SPACES = (spaces.Box(0, np.inf, (1,), np.float32), spaces.Discrete(1000))
GAMMA = 0.5
#: What happens in an env at a step. At a "jump" the next transition starts elsewhere, without notice.
EVENTS = st.sampled_from(["step"] * 6 + ["terminate", "truncate", "jump"])
HISTORIES = st.integers(1, 3).flatmap(
    lambda n_envs: st.lists(
        st.tuples(st.lists(EVENTS, min_size=n_envs, max_size=n_envs), st.sampled_from([False] * 9 + [True])),
        min_size=1,
        max_size=40,
    )
)


def fill(buffer, history, state_of):
    """Play a history of (events, cut). Return each surviving transition's (episode, index), by its observation.

    Every observation is a number of its own, and the action, the reward and the state are derived from it.
    """
    numbers = iter(range(1, 1000))
    episodes = [[] for _ in range(buffer.n_envs)]
    current, places = np.array([next(numbers) for _ in episodes]), {}
    for time, (events, cut) in enumerate(history):
        following = np.array([next(numbers) for _ in episodes])
        dones = np.isin(events, ["terminate", "truncate"])
        infos = [{"TimeLimit.truncated": event == "truncate"} for event in events]
        previous = np.array([episode[-1]["obs"] if episode else -1 for episode in episodes])
        states = state_of(previous, current)
        buffer.add(current[:, None], following[:, None], current, current / 10, dones, infos, *states)
        for env, event in enumerate(events):
            kept = time >= len(history) - buffer.buffer_size
            step = {"obs": current[env], "next": following[env], "previous": previous[env], "terminal": event == "terminate"}
            episodes[env].append(step | {"kept": kept})
            if kept:
                places[current[env]] = (episodes[env], len(episodes[env]) - 1)
            if event != "step" or cut:
                episodes[env] = []
        current = np.array([now if event == "step" else next(numbers) for now, event in zip(following, events, strict=True)])
        if cut:
            buffer.cut_episodes()
    return places


def n_step(episode, index, n_steps):
    """The return, the observation after it, and that observation's weight."""
    steps = episode[index : index + n_steps]
    total = sum(GAMMA**k * step["obs"] / 10 for k, step in enumerate(steps))
    return total, steps[-1]["next"], GAMMA ** len(steps) * (not steps[-1]["terminal"])


def reloaded(buffer, make):
    file = io.BytesIO()
    save_buffer(buffer, file)
    return load_buffer(file, make)


@given(HISTORIES, st.integers(1, 12), st.integers(1, 4), st.booleans())
def test_option_samples_match_the_episodes(history, rows, n_steps, reload):
    def make(size, n_envs):
        return OptionReplayBuffer(size, *SPACES, "cpu", n_envs, n_steps=n_steps, gamma=GAMMA)

    buffer = make(rows * len(history[0][0]), len(history[0][0]))
    places = fill(buffer, history, lambda previous, current: ((previous,), (current,)))
    np.random.seed(0)
    batch = (reloaded(buffer, make) if reload else buffer).sample(500)
    assert set(batch.observations[:, 0].tolist()) == set(places)
    for row in np.unique(batch.observations.numpy(), return_index=True)[1]:
        episode, index = places[batch.observations[row].item()]
        found = (batch.rewards[row], batch.next_observations[row], batch.discounts[row] * (1 - batch.dones[row]))
        assert [value.item() for value in found] == approx(n_step(episode, index, n_steps), rel=1e-5)
        assert batch.actions[row] == batch.options[row] == episode[index]["obs"]
        assert batch.previous_options[row] == episode[index]["previous"]
    pairs = zip(buffer.observations[: buffer.size()].ravel(), buffer.next_observations.ravel(), strict=True)
    assert dict(pairs) == {number: episode[index]["next"] for number, (episode, index) in places.items()}
    assert len(buffer.final_frames) == len({id(episode) for episode, _ in places.values()})


@given(HISTORIES, st.integers(1, 12), st.integers(1, 3), st.integers(1, 6), st.integers(0, 4), st.booleans())
def test_windows_match_the_episodes(history, rows, n_steps, length, burn_in, reload):
    def make(size, n_envs):
        settings = {"n_steps": n_steps, "gamma": GAMMA, "sequence_length": length, "burn_in": burn_in, "state_size": 1}
        return SequenceReplayBuffer(size, *SPACES, "cpu", n_envs, **settings)

    buffer = make(rows * len(history[0][0]), len(history[0][0]))
    places = fill(buffer, history, lambda previous, current: ((current[:, None], previous),))
    np.random.seed(0)
    batch, trained = (reloaded(buffer, make) if reload else buffer).sample(500), set()
    for column in np.unique(batch.observations[0].numpy(), return_index=True)[1]:
        observations = batch.observations[:, column, 0].tolist()
        episode, start = places[observations[0]]
        steps = episode[start : start + length]
        assert batch.mask[:, column].tolist() == [1] * len(steps) + [0] * (length - len(steps))
        for time, step in enumerate(steps):
            trained.add(step["obs"])
            assert observations[time] == batch.actions[time, column] == step["obs"]
            assert batch.previous_actions[time, column] == step["previous"]
            after = batch.next_steps[time, column]
            found = (batch.rewards[time, column].item(), observations[after], batch.discounts[time, column].item())
            assert found == approx(n_step(episode, start + time, n_steps), rel=1e-5)
            assert batch.previous_actions[after, column] == episode[start + after - 1]["obs"]
        before = [step for step in episode[max(start - burn_in, 0) : start] if step["kept"]]
        assert batch.states[column] == [*before, *steps][0]["obs"]
        if burn_in:
            real = batch.burn_in.mask[:, column]
            assert batch.burn_in.observations[real, column, 0].tolist() == [step["obs"] for step in before]
            assert batch.burn_in.previous_actions[real, column, 0].tolist() == [step["previous"] for step in before]
    assert trained == set(places)


@pytest.mark.filterwarnings("ignore:A transition without")
def test_an_episode_s_first_and_last_steps_are_trained_about_as_often_as_the_rest():
    buffer = SequenceReplayBuffer(100, *SPACES, "cpu", sequence_length=8)
    fill(buffer, [(["step"], False)] * 40, lambda *_: ())
    np.random.seed(0)
    batch = buffer.sample(20_000)
    counts = np.bincount(batch.observations[:8, :, 0][batch.mask > 0].long())[1:]
    assert len(counts) == 40 and counts.min() > 0.45 * counts.mean() and counts.max() < 1.6 * counts.mean()


@pytest.mark.filterwarnings("ignore:A transition without")
@pytest.mark.parametrize("whole", [False, True])
def test_a_step_is_trained_as_often_whether_its_episode_goes_on_or_ends(whole):
    """Otherwise its value would lean toward the outcome that is replayed more."""
    buffer = SequenceReplayBuffer(100, *SPACES, "cpu", sequence_length=8)
    history = [([event], False) for length in (2, 7, 20) for event in ["step"] * (length - 1) + ["terminate"]]
    places, buffer.whole_episodes = fill(buffer, history, lambda *_: ()), whole
    np.random.seed(0)
    batch = buffer.sample(20_000)
    counts = np.bincount(batch.observations[:8, :, 0][batch.mask > 0].long())
    for time in (0, 1, 6):
        at_that_time = [counts[number] for number, (_, index) in places.items() if index == time]
        assert len(at_that_time) > 1 and max(at_that_time) < 1.1 * min(at_that_time)
    assert all(counts[number] for number in places)


def test_an_empty_buffer_says_so_and_takes_no_memory():
    buffer = OptionReplayBuffer(10**12, *SPACES, "cpu")
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1)
    assert "columns" not in vars(buffer)


def test_a_batch_that_is_packed_for_a_device_arrives_as_it_was():
    model = small(SVQN, Masked(), burn_in=1, n_steps=2, batch_size=3).learn(24)
    odd = {"bytes": th.arange(7, dtype=th.uint8), "empty": th.zeros(3, 0), "strided": th.rand(3, 5).double().T}
    batch = (model.replay_buffer.sample(3), odd)
    sent = _send_packed(batch, th.device("cpu"))
    assert type(sent[0]) is type(batch[0]) and sent[0].options is None
    th.testing.assert_close(sent, batch, rtol=0, atol=0)
    assert len({leaf.untyped_storage().data_ptr() for leaf in flatten(sent) if th.is_tensor(leaf)}) == 1


@pytest.mark.parametrize("algorithm", [VMOC, SVQN])
def test_a_buffer_class_may_override_sb3_s_hook_for_reading_a_batch(algorithm):
    sizes = []

    class Watched(type(small(algorithm, Counter()).replay_buffer)):
        def _get_samples(self, batch_inds, env=None):
            sizes.append(len(batch_inds))
            return super()._get_samples(batch_inds, env)

    assert small(algorithm, Counter(), replay_buffer_class=Watched).learn(28)._n_updates == 2 and sizes == [8, 8]
