"""Whether the default VMOC's cheetah runs on its feet or on its back after 20,000 steps.

python benchmarks/upright.py    # run the seeds that the results file lacks
"""

import argparse
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor

import results_file
from sb3_options import VMOC, evaluate_policy

STEPS, EPISODES = 20_000, 5
#: The place of the torso's angle in an observation.
PITCH = 1


def run(env_id: str, seed: int) -> dict[str, Any]:
    model, pitches = VMOC("MlpOptionPolicy", env_id, seed=seed).learn(STEPS), []

    def note_pitch(variables: dict[str, Any], _: Any) -> None:
        pitches.append(variables["observations"][0, PITCH])

    env = Monitor(gym.make(env_id))
    env.reset(seed=seed)
    mean_return, _ = evaluate_policy(model, env, EPISODES, callback=note_pitch)
    return {"return": round(float(mean_return)), "upright": round(float(np.mean(np.cos(pitches) > 0.5)), 3)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    parser.add_argument("--results", type=Path, default=results_file.FOLDER / "upright.jsonl")
    args = parser.parse_args()
    results_file.fill(args.results, ["HalfCheetah-v5"], args.seeds, run)
