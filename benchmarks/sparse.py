"""Sparse tasks: the steps until 80% of the deterministic episodes reach the goal.

python benchmarks/sparse.py cheetah/vmoc cheetah/one-option    # run the seeds that the results file lacks, then summarise

The maze needs `pip install gymnasium-robotics`.
"""

import argparse
import functools
import io
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

import results_file
from sb3_options import VMOC

SOLVED = 0.8
#: A check that passes may be a lucky one, so the run then plays this many other episodes.
NEW_EPISODES = 50
#: The agents that face the other goal. Some need few steps, so they are checked often, and stopped early.
WITH_OTHER_GOAL, OTHER_INTERVAL, OTHER_LIMIT = ("moved", "reused", "pretrained", "fine-tuned"), 250, 20_000
gym.register("BitFlipping15-v0", "stable_baselines3.common.envs:BitFlippingEnv", kwargs={"n_bits": 15})


class Task(NamedTuple):
    env: str
    limit: int
    #: The steps between evaluations.
    interval: int
    other_goal: Any = None
    episodes: int = 10
    #: Whether the other episodes must pass too.
    strict: bool = False


TASKS = {
    "car": Task("MountainCarContinuous-v0", 15_000, 1000),
    "discrete-car": Task("MountainCar-v0", 50_000, 2000),
    "cheetah": Task("SparseHalfCheetah-v0", 80_000, 1000, -15.0),
    "ant": Task("SparseAnt-v0", 300_000, 4000, episodes=50, strict=True),
    "rooms": Task("FourRooms-v0", 20_000, 250, (10, 9)),
    "bits": Task("BitFlipping15-v0", 40_000, 1000),
    "maze": Task("gymnasium_robotics:PointMaze_UMaze-v3", 40_000, 2000),
}
AGENTS = {
    "vmoc": "VMOC at its defaults",
    "one-option": "n_options=1",
    "sb3": "SB3's SAC or DQN at its defaults",
    "held": "n_options=1, exploring with random actions that are held as options are",
    "her": "VMOC with HerReplayBuffer",
    "sb3-her": "SB3's SAC or DQN with HerReplayBuffer",
    "demonstrated": "n_options=1, given ten episodes that push the car the way that it rolls",
    "moved": "VMOC from scratch, with the other goal",
    "reused": "The same, with the options of the vmoc run",
    "pretrained": "The same, with options from 5,000 steps of learn_options",
    "fine-tuned": "The whole one-option agent, going on with the other goal",
}


class HeldActions(VMOC):
    """The same plan of exploration as skills have, with a random action in each skill's place."""

    def __init__(self, env: gym.Env, seed: int) -> None:
        env.action_space.seed(seed)
        held = [lambda _, action=action: action for action in (env.action_space.sample() for _ in range(16))]
        super().__init__("MlpPolicy", env, n_options=1, fixed_options=held, seed=seed)
        self.has_arrived = False

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: Any = None) -> None:
        super()._update_info_buffer(infos, dones)
        self.has_arrived |= has_arrived(dones[0], infos[0])

    def train(self, *args: Any, **kwargs: Any) -> None:
        """Until it first arrives, it takes only the held actions, so updates would cost time and change none of its steps."""
        if self.has_arrived:
            super().train(*args, **kwargs)


def has_arrived(done: bool, info: dict[str, Any]) -> bool:
    """The maze goes on at its goal. The other tasks terminate there, and only there."""
    return bool(info.get("success") or (done and not info["TimeLimit.truncated"]))


def success_rate(model: Any, envs: Any, seed: int) -> float:
    """Over one episode in each env."""
    envs.seed(seed)
    observations, state = envs.reset(), None
    running, arrived = np.ones(envs.num_envs, bool), 0
    while running.any():
        actions, state = model.predict(observations, state, deterministic=True)
        observations, _, dones, infos = envs.step(actions)
        there = np.array(list(map(has_arrived, dones, infos)))
        arrived += int((there & running).sum())
        running &= ~(dones | there)
    return arrived / envs.num_envs


class StopWhenSolved(BaseCallback):
    def __init__(self, task: Task, arguments: dict[str, Any]) -> None:
        super().__init__()
        self.task = task
        self.envs = make_vec_env(task.env, task.episodes, env_kwargs=arguments)
        self.other_envs = make_vec_env(task.env, NEW_EPISODES, seed=0, env_kwargs=arguments)
        self.row: dict[str, Any] = {"solved": False, "first_arrival": None}

    def _on_step(self) -> bool:
        row, steps = self.row, self.num_timesteps
        if row["first_arrival"] is None and has_arrived(self.locals["dones"][0], self.locals["infos"][0]):
            row["first_arrival"] = steps
        if steps % self.task.interval == 0 and success_rate(self.model, self.envs, 10_000) >= SOLVED:
            row["new_episodes"] = success_rate(self.model, self.other_envs, 20_000)
            row["solved"] = row["new_episodes"] >= SOLVED or not self.task.strict
        return not row["solved"]


def swing(env: gym.Env, seed: int) -> dict[str, list[Any]]:
    episode: dict[str, list[Any]] = {
        "observations": [env.reset(seed=seed)[0]],
        "actions": [],
        "rewards": [],
        "terminations": [],
    }
    while not any(episode["terminations"]):
        action = np.where(episode["observations"][-1][1:] < 0, -1.0, 1.0)
        for key, value in zip(
            ["actions", "observations", "rewards", "terminations"], [action, *env.step(action)[:3]], strict=True
        ):
            episode[key].append(value)
    return episode


def build(name: str, agent: str, env: gym.Env, seed: int) -> Any:
    peer: Any = SAC if isinstance(env.action_space, gym.spaces.Box) else DQN
    if agent == "sb3":
        return peer("MlpPolicy", env, seed=seed)
    if agent == "her":
        return VMOC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, seed=seed)
    if agent == "sb3-her" and peer is SAC:
        # Its buffer cannot be sampled before an episode has ended.
        return SAC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, learning_starts=1000, seed=seed)
    if agent == "sb3-her":
        # At DQN's defaults the target network moves once in 10,000 steps.
        quick: Any = {
            "learning_rate": 5e-4,
            "train_freq": 1,
            "target_update_interval": 500,
            "exploration_final_eps": 0.02,
            "batch_size": 32,
        }
        return DQN("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, seed=seed, **quick)
    if agent == "demonstrated":
        return VMOC("MlpPolicy", env, n_options=1, seed=seed).add_demonstrations(
            [swing(env, 10 * seed + k) for k in range(10)]
        )
    if agent == "held":
        return HeldActions(env, seed)
    if agent == "fine-tuned":
        train(name, "one-option", seed)[0].save(saved := io.BytesIO())
        return VMOC.load(saved, env)
    donor = train(name, "vmoc", seed)[0] if agent == "reused" else None
    if agent == "pretrained":
        donor = VMOC("MlpPolicy", TASKS[name].env, seed=seed).learn_options(5000)
    model = VMOC("MlpPolicy", env, seed=seed, n_options=1) if agent == "one-option" else VMOC("MlpPolicy", env, seed=seed)
    return model.load_options(donor) if donor else model


@functools.lru_cache(maxsize=12)
def train(name: str, agent: str, seed: int) -> tuple[Any, dict[str, Any]]:
    task, arguments = TASKS[name], {}
    if agent in WITH_OTHER_GOAL:
        task, arguments = task._replace(interval=OTHER_INTERVAL, limit=OTHER_LIMIT), {"goal": task.other_goal}
    model, watcher = build(name, agent, gym.make(task.env, **arguments), seed), StopWhenSolved(task, arguments)
    model.learn(task.limit, watcher)
    return model, {"steps": model.num_timesteps, **watcher.row}


def run(case: str, seed: int) -> dict[str, Any]:
    return train(*case.split("/"), seed)[1]


def outcome(row: dict[str, Any]) -> str:
    if not row["solved"]:
        return f"{'not' if row['first_arrival'] else 'no reward'} in {row['steps']:,}"
    return f"{row['steps']:,}" + (f" ({row['new_episodes']:.0%})" if "new_episodes" in row else "")


def print_table(rows: list[dict[str, Any]]) -> None:
    print("| Case | Solved | Steps, each seed |\n|---|---|---|")
    for case in (f"{task}/{agent}" for task in TASKS for agent in AGENTS):
        if runs := sorted((row for row in rows if row["case"] == case), key=lambda row: row["seed"]):
            print(f"| `{case}` | {sum(row['solved'] for row in runs)} of {len(runs)} | {'; '.join(map(outcome, runs))} |")


def main() -> None:
    agents = "\n".join(f"  {name}: {meaning}" for name, meaning in AGENTS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=agents, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"TASK/AGENT, with a task from {', '.join(TASKS)} and an agent from below")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    parser.add_argument("--results", type=Path, default=results_file.FOLDER / "sparse.jsonl")
    args = parser.parse_args()
    if unknown := set(args.cases) - {f"{task}/{agent}" for task in TASKS for agent in AGENTS}:
        parser.error(f"unknown cases {sorted(unknown)}")
    th.set_num_threads(1)
    results_file.fill(args.results, args.cases, args.seeds, run)
    print_table(results_file.read(args.results))


if __name__ == "__main__":
    main()
