"""The on-policy baselines: the mean return of the last 100 training episodes, which is what their papers plot.

python benchmarks/on_policy.py cheetah/dac hike/dvrl    # run the seeds that the results file lacks, then summarise
"""

import argparse
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecNormalize

import results_file
import sb3_options

STEPS, EPISODES = 1_000_000, 100
BODIES = {"cheetah": "HalfCheetah-v5", "hopper": "Hopper-v5", "humanoid": "Humanoid-v5", "standup": "HumanoidStandup-v5"}
OPTION_METHODS = ("dac", "ahp", "ppoc", "mopg", "oc", "iopg")
CASES = [
    *(f"{body}/{agent}" for body in ("cheetah", "hopper") for agent in ("ppo", *OPTION_METHODS, "random")),
    *(f"{body}/{agent}" for body in ("humanoid", "standup") for agent in ("ppo", "dac", "mopg", "random")),
    *(f"hopper/{agent}" for agent in ("oc-quick-critic", "ppoc-scaled")),
    *(f"hike/{agent}" for agent in ("dvrl", "dvrl-no-bound", "svqn", "random")),
]
#: The papers' 2,048 steps a rollout, from eight envs instead of one, which takes half the time.
SHARED_ROLLOUT = (8, 256)
#: A filter that a CPU can train, with a higher rate for a twenty-fifth of the paper's steps.
SMALL_FILTER = {"learning_rate": 1e-3, "burn_in": 5, "policy_kwargs": {"n_particles": 8, "hidden_size": 32}}


def envs_of(env_id: str, count: int) -> VecMonitor:
    return VecMonitor(DummyVecEnv([lambda: gym.make(env_id)] * count))


def with_scaled_rewards(env_id: str, count: int) -> VecNormalize:
    return VecNormalize(envs_of(env_id, count), norm_obs=False)


def build(env_id: str, agent: str, seed: int) -> tuple[Any, int]:
    """The model, and its number of steps."""
    n_envs, n_steps = SHARED_ROLLOUT
    if agent == "ppo":
        return PPO("MlpPolicy", VecNormalize(envs_of(env_id, n_envs)), n_steps=n_steps, seed=seed), STEPS
    if agent == "svqn":
        return sb3_options.SVQN("MlpPolicy", envs_of(env_id, 1), seed=seed), STEPS // 20
    if agent.startswith("dvrl"):
        envs, arguments = with_scaled_rewards(env_id, 16), SMALL_FILTER | {"bound_coef": float(agent == "dvrl")}
        return sb3_options.DVRL("MlpPolicy", envs, seed=seed, **arguments), STEPS  # type: ignore[arg-type]
    if agent == "oc-quick-critic":
        return sb3_options.OC("MlpPolicy", with_scaled_rewards(env_id, 16), target_update_interval=1, seed=seed), STEPS
    algorithm = getattr(sb3_options, agent.removesuffix("-scaled").upper())
    if agent.endswith("-scaled"):
        return algorithm("MlpPolicy", with_scaled_rewards(env_id, n_envs), n_steps=n_steps, seed=seed), STEPS
    if agent in ("oc", "iopg"):
        return algorithm("MlpPolicy", envs_of(env_id, 16), seed=seed), STEPS
    return algorithm("MlpPolicy", envs_of(env_id, n_envs), n_steps=n_steps, seed=seed), STEPS


def random_returns(env_id: str, seed: int) -> list[float]:
    env = gym.wrappers.RecordEpisodeStatistics(gym.make(env_id), EPISODES)
    env.action_space.seed(seed)
    env.reset(seed=seed)
    while len(env.return_queue) < EPISODES:
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    return list(env.return_queue)


def share_upside_down(envs: VecEnv) -> float:
    """A cheetah that has learnt to run on its back stays there, at a far lower return."""
    return float(np.mean([np.cos(data.qpos[2]) < 0 for data in envs.get_attr("data")]))


def run(case: str, seed: int) -> dict[str, Any]:
    task, agent = case.split("/")
    posture = {}
    env_id, start = BODIES.get(task, "MountainHike-v0"), time.process_time()
    if agent == "random":
        steps, returns = 0, random_returns(env_id, seed)
    else:
        model, steps = build(env_id, agent, seed)
        returns = [float(episode["r"]) for episode in model.learn(steps).ep_info_buffer]
        if task == "cheetah":
            posture = {"upside_down": share_upside_down(model.get_env())}
    summary = {"mean": round(np.mean(returns), 1), "margin": round(results_file.margin(returns), 1)}
    return {"steps": steps, "seconds": round(time.process_time() - start), **summary, **posture}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--results", type=Path, default=results_file.FOLDER / "on_policy.jsonl")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {CASES}")
    th.set_num_threads(1)
    results_file.fill(args.results, args.cases, args.seeds, run)
    print("| Case | Steps | Each seed |\n|---|---|---|")
    for case in CASES:
        if runs := sorted(
            (row for row in results_file.read(args.results) if row["case"] == case), key=lambda row: row["seed"]
        ):
            each = "; ".join(
                f"{row['mean']:,.0f} ± {row['margin']:.0f}{', on its back' * (row.get('upside_down', 0) > 0.5)}"
                for row in runs
            )
            print(f"| `{case}` | {runs[0]['steps']:,} | {each} |")


if __name__ == "__main__":
    main()
