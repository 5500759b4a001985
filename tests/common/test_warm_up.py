"""The default warm-up is longer for a larger action, unless the agent has something to start from."""

import pytest
from gymnasium import spaces

from helpers import BOTH, At, Counter, crashed, small
from sb3_options import VMOC, ResumableCheckpoint
from sb3_options.common import off_policy

SIX = spaces.Box(-1, 1, (6,))


def agent(algorithm=VMOC, **given):
    return small(algorithm, Counter(50, action_space=SIX), **{"learning_starts": "auto", "buffer_size": 6000} | given)


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize(
    ("space", "steps"),
    [
        (spaces.Discrete(9), 1000),
        *((spaces.Box(-1, 1, (size,)), steps) for size, steps in {1: 1000, 2: 1000, 3: 2000, 6: 5000, 17: 5000}.items()),
    ],
)
def test_it_grows_with_the_action(algorithm, space, steps):
    assert algorithm("MlpPolicy", Counter(action_space=space)).learning_starts == steps


@pytest.mark.parametrize("algorithm", BOTH)
def test_it_goes_on_over_calls_that_count_on(algorithm):
    model = agent(algorithm).learn(1100).learn(1100, reset_num_timesteps=False)
    assert (model.learning_starts, model._n_updates) == (5000, 0)


@pytest.mark.parametrize("algorithm", BOTH)
def test_a_loop_of_short_calls_learns(algorithm):
    assert agent(algorithm).learn(1008).learn(1008)._n_updates == 2


def test_loaded_options_shorten_it():
    assert agent().load_options(agent()).learn(1008)._n_updates == 2


@pytest.mark.parametrize(
    "give",
    [lambda model: model.load_options(agent()), lambda model: model.add_demonstrations(agent().learn(52).replay_buffer)],
    ids=["options", "demonstrations"],
)
def test_what_a_callback_brings_shortens_it_also_after_resuming(give, tmp_path):
    # This is how the zoo brings them: once learn has begun.
    for total, updates in ((1008, 2), (1016, 4)):
        assert agent().learn(total, [ResumableCheckpoint(tmp_path), At(0, give)])._n_updates == updates


def test_a_script_of_two_calls_resumes_in_the_second(tmp_path):
    for total in (4, 8):
        model = agent().load_options(agent()).learn(4, ResumableCheckpoint(tmp_path / "first"))
        assert model.learn(total, ResumableCheckpoint(tmp_path / "second")).num_timesteps == total


def test_a_number_that_the_user_gave_is_kept(tmp_path):
    given, assigned = agent(learning_starts=5000), agent()
    assigned.learning_starts = 3000
    agent().save(tmp_path / "model")
    loaded = VMOC.load(tmp_path / "model", Counter(action_space=SIX), learning_starts=2000)
    models = [model.load_options(agent()).learn(4) for model in (given, assigned, loaded)]
    assert [model.learning_starts for model in models] == [5000, 3000, 2000]


def test_a_run_that_began_with_another_default_keeps_it_in_later_calls(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(off_policy, "_LONG_WARM_UP", 1000)
        crashed(agent(), tmp_path, 1004, total=1008, save_freq=1004)
    model = agent().learn(1008, ResumableCheckpoint(tmp_path))
    assert model.learn(8, reset_num_timesteps=False)._n_updates == 4
