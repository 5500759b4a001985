"""How much an agent explores, from made-up returns."""

import numpy as np
import pytest
from pytest import approx
from stable_baselines3.common.env_util import make_vec_env

from helpers import BOTH, Counter, small
from sb3_options import SVQN, ResumableCheckpoint
from sb3_options.learner.episodes import OpenEpisodes
from sb3_options.learner.progress import Behavior, Progress


def after(returns, progress=None, behavior=Behavior.TASK):
    progress = progress or Progress()
    for total_reward in returns:
        progress.add(behavior, total_reward, 100)
    return progress


NOISE = np.random.default_rng(0).normal(size=1000)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("shift", [0.0, -50.0])
def test_exploring_rises_in_a_stall_and_falls_in_a_climb_in_any_units(scale, shift):
    climb = np.linspace(0, 20, 1000)
    progress = after(scale * (shift + 0.1 * NOISE[:100]))
    assert progress.share() > 0.5
    assert after(scale * (shift + climb + NOISE), progress).share() == 0.02
    assert after(scale * (shift + 20 + np.tile(NOISE, 5)), progress).share() > 0.5


@pytest.mark.parametrize(
    ("returns", "updates", "rate"),
    [(np.arange(1000), 50_000, 5e-4), (-np.arange(1000), 50_000, 1e-4), (-np.arange(1000), 6000, 2.5e-4)],
    ids=["climb", "stall", "early stall"],
)
def test_a_q_network_s_rate_sinks_only_in_a_stall(returns, updates, rate):
    model = small(SVQN, Counter()).learn(24)
    model._progress, model._n_updates = after(returns), updates
    model.train(1)
    assert model.policy.optimizer.param_groups[0]["lr"] == approx(rate, rel=1e-3)


def test_a_task_that_has_never_paid_is_explored_for_ever():
    progress = after(np.zeros(5000), after(np.zeros(100)), Behavior.NOVELTY)
    assert progress.regret == 0 and progress.share() > 0.75


def test_giving_up_random_actions_is_no_progress():
    shares = []
    for is_warm_up in (False, True):
        progress = Progress(steps=2000)
        progress.add(Behavior.TASK, -33.0, 1000, is_warm_up)
        progress.add(Behavior.TASK, -3.0, 1000)
        shares.append(progress.share())
    assert shares[0] < 0.5 < 0.75 < shares[1]


def test_short_calls_of_learn_have_one_warm_up_between_them():
    model = small(BOTH[0], Counter(), learning_starts=20).learn(10).learn(10)
    assert not model._progress.has_run(Behavior.TASK)
    assert model.learn(10).learn(10)._progress.has_run(Behavior.TASK)


def test_exploring_in_vain_lowers_the_share_and_never_ends_it():
    progress = after(np.ones(100))
    stalled = progress.share()
    assert after(np.zeros(15), progress, Behavior.NOVELTY).share() == approx(stalled / 2, rel=0.01)
    assert after(np.zeros(50_000), progress, Behavior.NOVELTY).share() == 0.02


@pytest.mark.parametrize(("first_tries", "weight"), [(0, 1), (1, 3), (10, 11)])
def test_the_explorer_weighs_more_while_it_finds_untried_actions(first_tries, weight):
    progress = Progress()
    progress.add_tries(np.arange(10_000) % 100 < first_tries)
    assert OpenEpisodes(1, progress, True).ways_to_explore() == {Behavior.NOVELTY: approx(weight, abs=0.2)}


def test_a_long_episode_in_vain_counts_as_one_try():
    progress = after(np.ones(100))
    progress.add(Behavior.NOVELTY, 0.0, 1000)
    assert progress.regret == approx(200)


def test_a_behaviour_leads_only_while_its_recent_returns_are_higher():
    progress = after([0.0] * 10)
    assert not progress.leads(Behavior.CHOSEN_SKILLS)
    assert after([1.0] * 3, progress, Behavior.CHOSEN_SKILLS).leads(Behavior.CHOSEN_SKILLS)
    assert not after([1.0] * 30, progress).leads(Behavior.CHOSEN_SKILLS)


@pytest.mark.parametrize(("returns", "is_clear"), [([0.9], False), ([0.9] * 30, True), ([2.0], True)])
def test_a_clear_lead_is_more_than_the_noise_of_the_task_s_returns_could_give(returns, is_clear):
    progress = after(returns, after([0.0, 1.0] * 500), Behavior.CHOSEN_SKILLS)
    assert progress.leads(Behavior.CHOSEN_SKILLS)
    assert progress.leads(Behavior.CHOSEN_SKILLS, errors=2) == is_clear


def test_episodes_and_updates_are_shared_out_as_asked():
    progress, ways = Progress(steps=2000), {Behavior.NOVELTY: 1.0, Behavior.RANDOM_SKILLS: 3.0}
    assert np.bincount([progress.next_behavior(ways) for _ in range(20)]).tolist() == [12, 2, 6]
    assert {progress.next_behavior({}) for _ in range(9)} == {Behavior.TASK}
    assert sum(progress.update_is_due(Behavior.NOVELTY, 0.125) for _ in range(160)) == 40


def test_a_task_that_never_ends_is_measured_in_pieces():
    episodes = OpenEpisodes(1, progress := Progress(), has_explorer=True)
    for _ in range(4500):
        episodes.step(np.ones(1), np.zeros(1, bool), learning_starts=0)
    assert (progress.steps, progress.extremes) == (4000, [2000, 2000])


@pytest.mark.parametrize("algorithm", BOTH)
def test_progress_counts_every_env_and_outlives_saving_and_resuming(algorithm, tmp_path):
    first, resumed = (small(algorithm, make_vec_env(Counter, 2)).learn(80, ResumableCheckpoint(tmp_path)) for _ in range(2))
    for model in (first, resumed, algorithm.load(tmp_path / "model.zip")):
        assert model._progress.steps == 80 and model._progress.mean(Behavior.TASK) == approx(15)
