"""What each part of the learner is worth: one option on Walker2d-v5 or Ant-v5, with one part changed at a time.

python benchmarks/learner_parts.py walker/all ant/all    # run the seeds that the results file lacks, then summarise
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from torch import Tensor
from torch.nn import functional as F

import results_file
from sb3_options import VMOC, evaluate_policy
from sb3_options.common.upkeep import Upkeep
from sb3_options.networks.normalization import Standardize

EPISODES = 5
#: The steps at which the policy is evaluated. Many evaluations, because one alone may catch a policy that falls over.
CHECKS = range(22_000, 40_001, 2000)
#: What the core lacks of the whole learner. It has no average of its weights either.
CORE = ("uniform-replay", "free-weights", "spikes")
#: The changes that a constructor's argument makes. ``build`` makes the others.
ARGUMENTS: dict[str, dict[str, Any]] = {
    "scalar-critic": {"policy_kwargs": {"critic_type": "scalar"}},
    "one-step": {"n_steps": 1},
    "no-delay": {"policy_delay": 1},
    "lower-entropy": {"target_entropy": -6},
}
ENVS = {"walker": "Walker2d-v5", "ant": "Ant-v5"}
CASES = [
    *(f"{task}/{change}" for task in ENVS for change in ("all", *CORE, "core")),
    *(f"walker/core/{change}" for change in (*ARGUMENTS, "layer-norm", "unit-weights")),
    "ant/core/plain-actions",
]


class RowNormalized(th.nn.Module):
    """A critic's layer with LayerNorm in the place of batch normalisation."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight, self.scale, self.shift = layer.weight, layer.scale, layer.shift

    @staticmethod
    def _apply_layer(inputs: Tensor, weight: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        values, shape = F.layer_norm(inputs.mT @ weight.mT, weight.shape[1:2]).mT, (len(weight), -1, 1)
        return th.addcmul(shift.view(shape), values, scale.view(shape)).relu()

    def by_batch(self, inputs: Tensor) -> Tensor:
        return self._apply_layer(inputs, self.weight, self.scale, self.shift)

    def by_history(self, inputs: Tensor) -> Tensor:
        return self._apply_layer(inputs, self.weight.detach(), self.scale.detach(), self.shift.detach())


def build(case: str, seed: int) -> VMOC:
    task, *changes = case.split("/")
    model = VMOC("MlpPolicy", ENVS[task], n_options=1, seed=seed, **ARGUMENTS.get(changes[-1], {}))
    policy: Any = model.policy
    if "core" in changes:
        policy.average = None
        changes += CORE
    if "uniform-replay" in changes:
        vars(model.replay_buffer)["sample_favouring_new"] = model.replay_buffer.sample
    if "free-weights" in changes and "unit-weights" not in changes:
        policy.controller.keeps_unit_rows = False
    if "spikes" in changes:
        policy.encoder.preprocessor.steps[0] = Standardize(policy.observation_space.shape)
    if "plain-actions" in changes:
        policy.action_critic.gains = policy.action_critic_target.gains = None
    if "layer-norm" in changes:
        for critic in (policy.action_critic, policy.action_critic_target):
            critic.hidden = th.nn.ModuleList(map(RowNormalized, critic.hidden))
    policy.upkeep = Upkeep(policy)
    return model


def run(case: str, seed: int) -> dict[str, Any]:
    """The returns as ``predict`` acts, and for the whole learner also those of its latest weights."""
    model, envs = build(case, seed), make_vec_env(ENVS[case.partition("/")[0]], EPISODES, seed=10_000 + seed)
    policy = model.policy
    ways = ({"latest": None} if case.endswith("/all") else {}) | {"returns": policy.average}
    results: dict[str, list[int]] = {name: [] for name in ways}
    for steps in CHECKS:
        model.learn(steps - model.num_timesteps, reset_num_timesteps=False)
        for name, policy.average in ways.items():
            results[name].append(round(float(np.mean(evaluate_policy(model, envs, EPISODES)[0]))))
    return {"steps": model.num_timesteps, **results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--results", type=Path, default=results_file.FOLDER / "learner_parts.jsonl")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {CASES}")
    th.set_num_threads(1)
    results_file.fill(args.results, args.cases, args.seeds, run)
    rows = sorted(results_file.read(args.results), key=lambda row: row["seed"])
    print("| Case | Mean return, each seed |\n|---|---|")
    for case in CASES:
        for key, label in [("returns", ""), ("latest", ", by its latest weights")]:
            if means := [f"{np.mean(row[key]):,.0f}" for row in rows if row["case"] == case and key in row]:
                print(f"| `{case}`{label} | {'; '.join(means)} |")


if __name__ == "__main__":
    main()
