"""The suite of defaults: its tasks, its rule and summary, and its runs through the sweep."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.utils.env_checker import check_env
from pytest import approx
from rl_zoo3.exp_manager import ExperimentManager

import results_file
import suite
import tasks
import zoo_plugin
from sb3_options import SVQN, VMOC


def play(env, policy, seed=0):
    """An episode's return, length and last info. The policy is given the observations so far."""
    seen, total, done = [env.reset(seed=seed)[0]], 0.0, False
    while not done:
        observation, reward, terminated, truncated, info = env.step(policy(seen))
        seen.append(observation)
        total, done = total + reward, terminated or truncated
    return total, len(seen) - 1, info


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("env", [tasks.LongCue(3), tasks.Tiger(), tasks.Inventory(), tasks.KeyDoor(), tasks.Plane(0.1)])
def test_a_task_keeps_gymnasium_s_rules(env):
    check_env(env, skip_render_check=True)
    assert env.reset(seed=0)[0] in env.observation_space


def test_counting_what_is_heard_is_worth_5_2_on_tiger():
    def count(seen):
        lead = seen.count(0) - seen.count(1)
        return 2 if abs(lead) < 3 else int(lead > 0)

    # A walk that ends three steps from its start is wrong with a chance of 0.0055, and takes 4.24 steps: 10 - 0.60 - 4.24.
    env = tasks.Tiger()
    assert np.mean([play(env, count, seed)[0] for seed in range(10_000)]) == approx(5.16, abs=0.25)
    assert play(env, lambda _: 2)[:2] == (-20, 20)


def test_an_order_arrives_after_three_steps_and_a_lost_sale_costs_nine():
    env = tasks.Inventory()
    stock = env.reset(seed=0)[0][0]
    for order, arrival in zip([12, 0, 7, *[0] * 20], [4, 4, 4, 12, 0, 7, *[0] * 17], strict=True):
        (left, demand), reward, *_ = env.step(order)
        surplus, stock = stock + arrival - demand, left
        assert (left, reward) == ((surplus, -surplus) if surplus >= 0 else (0, 9 * surplus))
    # With no orders, all but the first 22 units of a mean demand of 4.5 a step are lost.
    assert np.mean([play(env, lambda _: 0, seed)[0] for seed in range(300)]) == approx(-9 * (450 - 22), rel=0.05)


def test_only_the_first_observation_tells_the_long_cue():
    env = tasks.LongCue(100)
    assert {play(env, lambda seen: int(seen[0][0] > 0), seed)[:2] for seed in range(10)} == {(1, 101)}
    assert {play(env, lambda seen: int(seen[-1][0] > 0), seed)[0] for seed in range(10)} == {-1, 1}


def test_the_door_opens_only_with_the_key():
    right, left, down, up = range(4)
    with_key = [left] * 5 + [down] * 6 + [up] * 3 + [right] * 14 + [up] * 3
    without = [down] * 3 + [right] * 9 + [up] * 200
    assert play(tasks.KeyDoor(), lambda seen: with_key[len(seen) - 1]) == (1, 31, {"is_success": True})
    assert play(tasks.KeyDoor(), lambda seen: without[len(seen) - 1]) == (0, 200, {"is_success": False})


def test_the_plane_charges_for_the_action_s_norm():
    total, steps, info = play(tasks.Plane(cost=0.001), lambda _: np.array([0.6, 0.8]))
    assert info["is_success"] and 41 <= steps <= 44 and total == approx(1 - 0.001 * steps)
    assert sum(tasks.plane_demonstration(0)["rewards"]) == 1


def test_a_car_that_swings_arrives_and_one_that_rests_does_not():
    env = gym.make("MountainCarArrival-v0")
    assert play(env, lambda seen: 2 * int(seen[-1][1] >= 0))[2]["is_success"]
    assert not play(env, lambda _: 1)[2]["is_success"]


@pytest.mark.parametrize("row", suite.ROWS.values(), ids=suite.ROWS)
def test_a_row_s_env_gives_its_measure_and_is_evaluated_without_sampling(row):
    if "Maze" in row.env:
        pytest.importorskip("gymnasium_robotics")
    zoo_plugin.register()
    env = gym.make(row.env)
    info = play(env, lambda _: env.action_space.sample())[2]
    assert row.measure == "return" or "is_success" in info
    assert not ExperimentManager.is_minigrid(row.env) and row.steps % 10 == 0


def test_random_play_is_measured():
    # Opening a door is worth -45, after half a step of listening on average.
    assert suite.random_play(suite.ROWS["Tiger"]) == approx(-45.5, abs=2.5)
    assert suite.random_play(suite.ROWS["Plane"]) == 0


def record(row, seed, last_three, random=0.0, **changes):
    lengths = {"steps": suite.ROWS[row].steps, "episodes": suite.ROWS[row].episodes}
    labels = {"row": row, "seed": seed, "variant": "", "code": "abc", "commit": "123", "hardware": "a CPU", **lengths}
    return labels | {"evaluations": [0.0] * 7 + last_three, "random": random, "seconds": 1.0} | changes


@pytest.mark.parametrize(
    ("figures", "met"),
    [([3300, 3300, 3300], True), ([3300, 3300, 3299], False), ([5000, 5000, 1800], True), ([5000, 5000, 1799], False)],
)
def test_a_row_is_met_by_its_mean_if_no_seed_is_under_half_way_from_random_play(figures, met):
    assert suite.is_met([suite.scaled(record("Hopper", 0, [value] * 3, random=300)) for value in figures]) is met


def test_the_summary_leaves_out_the_best_and_the_worst_quarter():
    cars = [record("MountainCarNoVel", seed, [value] * 3, random=-200) for seed, value in enumerate([-200, -165, -60])]
    text = suite.table([*cars, record("Plane", 100, [0.8, 0.9, 1.0])])
    # The scaled runs are 0, 0.5, 2 and 1.
    assert "4 scaled runs: 0.75. Met: 1 of these 2 rows" in text
    assert "| -142 | 0: -200; 1: -165; 2: -60 | -200 | 0.83 | no |" in text
    assert "| 90% | 100: 90% | 0% | 1.00 | yes\\* |" in text


def test_stored_runs_of_another_code_variant_or_length_get_tables_of_their_own(tmp_path, capsys):
    changes = [{}, {"code": "def"}, {"variant": "--algo sac"}, {"steps": 10}]
    (tmp_path / "runs").write_text("".join(json.dumps(record("Plane", 0, [1] * 3, **change)) + "\n" for change in changes))
    suite.main(["--table", "--results", str(tmp_path / "runs")])
    assert capsys.readouterr().out.count("of 1 scaled runs") == 4
    suite.main(["--table", "def", "--results", str(tmp_path / "runs")])
    assert capsys.readouterr().out.count("scaled runs") == 1


def test_a_run_is_not_done_for_another_variant_or_after_an_edit(tmp_path, monkeypatch):
    (source := tmp_path / "sb3_options" / "agent.py").parent.mkdir()
    source.write_text("gamma = 0.99")
    monkeypatch.setattr(suite, "ROOT", tmp_path)

    def experiment(algo=None, words=()):
        return suite.Experiment(algo, words, tmp_path / "runs", tmp_path)

    (tmp_path / "runs").write_text(json.dumps(experiment().label("Plane", 0)))
    assert experiment().record("Plane", 0) and not experiment().record("Plane", 1)
    assert not experiment("sac").record("Plane", 0) and not experiment(words=["-params", "gamma:0.9"]).record("Plane", 0)
    source.write_text("gamma = 0.9")
    assert not experiment().record("Plane", 0)


def run_suite(folder, options):
    suite.main([*options.split(), "--seeds", "3", "--results", str(folder / "runs"), "-f", str(folder)])
    return results_file.read(folder / "runs")


def weights(model):
    return th.nn.utils.parameters_to_vector(model.policy.parameters())


def test_a_run_equals_the_constructor_s_defaults_and_is_not_repeated(tmp_path, monkeypatch):
    # The shipped block of this env has another learning rate.
    steps = SVQN("MlpPolicy", "CartPoleNoVel-v1").learning_starts + 100
    monkeypatch.setitem(suite.ROWS, "CartPoleNoVel", suite.ROWS["CartPoleNoVel"]._replace(steps=steps, episodes=2))
    [stored] = run_suite(tmp_path, "--rows CartPoleNoVel")
    [file] = tmp_path.glob("**/CartPoleNoVel-v1.zip")
    plain = SVQN("MlpPolicy", "CartPoleNoVel-v1", seed=3).learn(steps)
    assert plain._n_updates > 0 and th.allclose(weights(SVQN.load(file)), weights(plain), atol=1e-5)
    assert len(stored["evaluations"]) == 10 and str(tmp_path) not in json.dumps(stored)

    written = file.stat().st_mtime_ns
    assert run_suite(tmp_path, "--rows CartPoleNoVel") == [stored]
    # A suite that was killed between a run's end and its record takes the run from its folder.
    (tmp_path / "runs").unlink()
    assert run_suite(tmp_path, "--rows CartPoleNoVel") == [stored] and file.stat().st_mtime_ns == written


def test_a_row_is_given_its_demonstrations_or_the_options_of_its_donor(tmp_path, monkeypatch):
    short = {"steps": 100, "episodes": 1}
    monkeypatch.setitem(suite.ROWS, "PlaneDemonstrated", suite.ROWS["PlaneDemonstrated"]._replace(**short))
    monkeypatch.setitem(
        suite.ROWS, "MovedGoal", suite.ROWS["PlaneWithCost"]._replace(options_from="PlaneDemonstrated", **short)
    )
    stored = run_suite(tmp_path, "--rows MovedGoal --save-replay-buffer -params learning_starts:90")
    assert [run["row"] for run in stored] == ["PlaneDemonstrated", "MovedGoal"]

    donor, follower = (VMOC.load(next(tmp_path.glob(f"**/{env}-v0.zip"))) for env in ("Plane", "PlaneWithCost"))
    donor.load_replay_buffer(next(tmp_path.glob("*/PlaneDemonstrated*/**/replay_buffer.pkl")))
    assert donor.replay_buffer.size() == 100 + sum(len(tasks.plane_demonstration(seed)["actions"]) for seed in range(2))
    for has_options in (True, False):
        plain = VMOC("MlpPolicy", "PlaneWithCost-v0", learning_starts=90, seed=3)
        plain = (plain.load_options(donor) if has_options else plain).learn(100)
        assert th.allclose(weights(follower), weights(plain), atol=1e-5) is has_options
