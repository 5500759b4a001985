"""The wrappers, and the paper's tasks on the real engines."""

import subprocess
import sys
import tempfile
from itertools import pairwise

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper, SymbolicObsWrapper
from stable_baselines3.common import env_checker

from helpers import BOX, IMAGE, Counter, Sampled, small
from sb3_options import SVQN
from sb3_options.envs import (
    FlattenNestedObservation,
    FlickerObservation,
    GridObservation,
    PositionsOnly,
    PreviousRewardObservation,
    VelocitiesOnly,
)
from sb3_options.envs.mountain_hike import terrain

FLICKERING = [f"Flickering{game}-v0" for game in ("Pong", "ChopperCommand", "DoubleDunk", "Asteroids")]
DOOM = [f"Doom{task}-v0" for task in ("HealthGather", "HealthGatherPoison", "DefendCenter")]


def play(env, steps, seed=0):
    """Each random step's (observation, reward, terminated, truncated, info)."""
    env.reset(seed=seed)
    env.action_space.seed(seed)
    results = []
    for _ in range(steps):
        results.append(env.step(env.action_space.sample()))
        if any(results[-1][2:4]):
            env.reset()
    return results


@pytest.mark.parametrize("env_id", FLICKERING + DOOM)
def test_each_task_passes_both_checkers(env_id):
    with gym.make(env_id) as env:
        check_env(env.unwrapped, skip_render_check=True)
        env_checker.check_env(env)
        space = env.observation_space
        assert (space["image"] if env_id in DOOM else space).shape == (84, 84, 1)


@pytest.mark.parametrize("on", [False, True])
def test_atari_takes_the_protocol_of_dvrl(on):
    settings = {"repeat_action_probability": 0.25 * on, "episodic_life": on, "fire_reset": on}
    with gym.make("FlickeringAsteroids-v0", **settings) as env, gym.make("FlickeringAsteroids-v0") as plain:
        ale = env.unwrapped.ale
        env.reset(seed=0), plain.reset(seed=0)
        assert ale.getFloat("repeat_action_probability") == 0.25 * on
        assert ale.getEpisodeFrameNumber() - plain.unwrapped.ale.getEpisodeFrameNumber() == 8 * on
        lives = ale.lives()
        env.action_space.seed(0)
        while not env.step(env.action_space.sample())[2]:
            pass
        assert ale.lives() == (lives - 1 if on else 0)


@pytest.mark.parametrize(("settings", "share"), [({}, 0.5), ({"flicker_probability": 0.1}, 0.1)])
def test_atari_flickers_and_skips_four_frames(settings, share):
    with gym.make("FlickeringPong-v0", **settings) as env:
        results = play(env, 300)
    blank = [not observation.any() for observation, *_ in results]
    assert blank == [info["blanked"] for *_, info in results] and np.mean(blank) == pytest.approx(share, abs=0.08)
    assert set(np.diff([info["episode_frame_number"] for *_, info in results])) == {4}


@pytest.mark.parametrize("env_id", DOOM[:2])
def test_gathering_pays_for_packs_and_for_living(env_id):
    with gym.make(env_id) as env:
        results = play(env, 700)
    assert {round(reward, 3) for _, reward, *_ in results} - {2.001} == {0.001, 1.001}
    for (before, _, died, *_), (after, reward, *_) in pairwise(results):
        assert died or after["health"] <= before["health"] or reward > 1
    assert all(observation["health"] == 0 for observation, _, died, *_ in results if died)


def test_defending_pays_for_kills_and_charges_for_shots_and_wounds():
    with gym.make("DoomDefendCenter-v0") as env:
        results = play(env, 500)
    kills = []
    for (before, _, died, *_), (after, reward, *_) in pairwise(results):
        if not died:
            kills.append(
                round(reward + 0.2 * (before["ammo"] - after["ammo"]).item() + (after["health"] < before["health"]).item(), 3)
            )
    assert set(kills) == {0, 4}


def test_doom_s_time_limit_is_a_truncation():
    with gym.make("DoomHealthGather-v0") as env:
        env.unwrapped._game.set_episode_timeout(20)
        assert [step[2:4] for step in play(env, 5)] == [(False, False)] * 4 + [(False, True)]


@pytest.mark.parametrize("how", ["close", "drop"])
def test_doom_leaves_no_file_or_process_behind(how, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(psutil.Process().children())
    env = gym.make("DoomDefendCenter-v0")
    play(env, 3)
    engines = set(psutil.Process().children()) - before
    assert engines
    if how == "close":
        env.close()
    del env
    assert not list(tmp_path.iterdir()) and not psutil.wait_procs(engines, timeout=5)[1]


@pytest.mark.parametrize(("env_id", "module", "extra"), [(FLICKERING[0], "ale_py", "atari"), (DOOM[0], "vizdoom", "vizdoom")])
def test_a_missing_extra_names_its_install_command(env_id, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "sb3-options\[{extra}\]"'):
        gym.make(env_id)


SPACES = [
    spaces.Box(1, 2, (2,)),
    spaces.Discrete(3, start=2),
    spaces.Dict({"image": IMAGE, "vector": BOX}),
    spaces.Tuple([spaces.MultiBinary(3), spaces.MultiDiscrete([2, 3])]),
]


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
@pytest.mark.parametrize("wrapper", [FlickerObservation, PreviousRewardObservation, FlattenNestedObservation])
def test_the_wrappers_stay_within_their_space_on_any_env(wrapper, space):
    env = wrapper(Sampled(space))
    assert all(env.observation_space.contains(observation) for observation, *_ in play(env, 20))


def test_flicker_is_seeded_and_leaves_the_task_s_dice_alone():
    def pattern(seed):
        return [info["blanked"] for *_, info in play(FlickerObservation(Counter()), 40, seed)]

    assert pattern(1) == pattern(1) != pattern(2)
    plain, flickering = (play(env, 80) for env in (gym.make("CartPole-v1"), FlickerObservation(gym.make("CartPole-v1"))))
    assert all(step[4]["blanked"] or np.array_equal(step[0], true[0]) for step, true in zip(flickering, plain, strict=True))


@pytest.mark.parametrize(("keys", "blank"), [(None, "image"), (["vector"], "vector")])
def test_flicker_blanks_the_images_or_the_named_keys(keys, blank):
    observation, _ = FlickerObservation(Sampled(SPACES[2]), 1.0, keys).reset()
    assert [key for key, part in observation.items() if not part.any()] == [blank]
    with pytest.raises(ValueError, match="probability"):
        FlickerObservation(Counter(), 50)


def test_the_previous_reward_is_zero_at_an_episode_s_start():
    env = PreviousRewardObservation(Counter(2))
    assert [observation["previous_reward"].item() for observation, *_ in play(env, 3)] == [1, 2, 1]
    assert env.reset()[0]["previous_reward"] == 0


def test_a_nested_space_trains_once_flattened():
    nested = spaces.Dict({"arm": spaces.Tuple([BOX, spaces.Dict({"cam.left": IMAGE})]), "mode": spaces.Discrete(2)})
    env = FlattenNestedObservation(Sampled(nested))
    assert dict(env.observation_space) == {"arm/0": BOX, "arm/1/cam_left": IMAGE, "mode": spaces.Discrete(2)}
    assert small(SVQN, env).learn(28)._n_updates == 2


def test_doom_cleans_up_when_its_program_ends_without_closing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = "import gymnasium, psutil, sb3_options; env = gymnasium.make('DoomHealthGather-v0'); env.reset()\n"
    script += "print(psutil.Process().children()[0].pid)"
    engine = int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    assert not psutil.pid_exists(engine) and not list(tmp_path.glob("*doom*"))


@pytest.mark.parametrize(("body", "hidden"), [("HalfCheetah", 1), ("Hopper", 1), ("Walker2d", 1), ("Ant", 2)])
def test_a_body_shows_only_its_positions_or_only_its_velocities(body, hidden):
    whole, positions, velocities = gym.make(f"{body}-v5"), gym.make(f"{body}NoVel-v0"), VelocitiesOnly(gym.make(f"{body}-v5"))
    steps, data = [play(env, 3)[-1] for env in (whole, positions, velocities)], whole.unwrapped.data
    np.testing.assert_allclose(steps[1][0], data.qpos[hidden:])
    np.testing.assert_allclose(steps[2][0], data.qvel.clip(-10, 10) if body in ("Hopper", "Walker2d") else data.qvel)
    assert steps[0][1:4] == steps[1][1:4] == steps[2][1:4] and positions.spec.max_episode_steps == 1000
    for env in (positions, gym.make("CartPole-v1")):
        with pytest.raises(ValueError, match="MuJoCo v5 bodies"):
            PositionsOnly(env)


def test_mountain_hike_has_its_paper_s_terrain_steps_and_noise():
    heights = [terrain(*place) for place in ((0.5, 0.5), (0, 0), (-0.85, -0.85), (1.01, 0))]
    assert heights == pytest.approx([-0.2793, -0.6698, -4.9139, -6], abs=1e-4)
    env, moves, errors = gym.make("MountainHike-v0", noise=0.15), [], []
    check_env(env.unwrapped, skip_render_check=True)
    for seed in range(10):
        env.reset(seed=seed)
        for time in range(75):
            before = env.unwrapped.position
            observation, reward, terminated, truncated, _ = env.step(np.float32([0.6, 0.8]))
            moves.append(env.unwrapped.position - before)
            errors.append(observation / 10 - env.unwrapped.position)
            assert (reward, terminated, truncated) == (
                pytest.approx(terrain(*env.unwrapped.position) - 0.1),
                False,
                time == 74,
            )
    assert np.mean(moves, 0) == pytest.approx([0.03, 0.04], abs=0.003)
    assert [np.std(moves, 0).mean(), np.std(errors)] == pytest.approx([0.025, 0.15], rel=0.1)


@pytest.mark.parametrize("between", [gym.Wrapper, ImgObsWrapper])
def test_a_full_view_of_a_grid_trains_with_all_four_directions(between):
    env = GridObservation(between(FullyObsWrapper(gym.make("MiniGrid-Empty-5x5-v0"))))
    env.reset(seed=0)
    turns = [env.step(1)[0] for _ in range(4)]
    assert [grid[1, 1, 2] for grid in turns] == [1, 2, 3, 0] and all(map(env.observation_space.contains, turns))
    assert small(SVQN, env).learn(100)._n_updates == 20


def test_a_partial_view_of_a_grid_has_the_space_that_stored_models_have():
    space = GridObservation(gym.make("MiniGrid-MemoryS7-v0")).observation_space
    assert space == spaces.MultiDiscrete(np.broadcast_to([11, 6, 3], (7, 7, 3)), np.int8)


def test_an_id_that_a_grid_s_sizes_do_not_hold_is_named():
    with pytest.raises(ValueError, match=r"Channel 2 .* id 10, but sizes=\(11, 6, 4\) allows 0 to 3"):
        GridObservation(Sampled(spaces.Box(np.int64([0, 0, 10]), np.int64([0, 0, 10]), dtype=np.int64)), (11, 6, 4)).reset()
    # As int8, 257 would pass for 1.
    with pytest.raises(ValueError, match="id 257"):
        GridObservation(Sampled(spaces.Box(257, 257, (2, 2, 3), np.int64))).reset()
    with pytest.raises(ValueError, match="id -1"):
        GridObservation(SymbolicObsWrapper(gym.make("MiniGrid-Empty-5x5-v0")), (5, 5, 11)).reset()
