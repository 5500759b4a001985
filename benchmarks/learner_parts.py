"""What each part of the learner is worth: one option on Walker2d-v5 or Ant-v5, with one part changed at a time.

python benchmarks/learner_parts.py all one-step    # run the seeds that the results file lacks, then summarise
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
from sb3_options.networks.categorical import CategoricalCritic
from sb3_options.networks.controllers import CategoricalController

EPISODES = 5
#: The steps at which the policy is evaluated. Many evaluations, because one alone may catch a policy that falls over.
CHECKS = range(22_000, 40_001, 2000)
#: The constructor's arguments for each case. ``build`` does the rest for those that no argument reaches.
CASES: dict[str, dict[str, Any]] = {
    "all": {},
    "scalar-critic": {"policy_kwargs": {"critic_type": "scalar"}},
    "layer-norm": {},
    "unit-weights": {},
    "one-step": {"n_steps": 1},
    "no-delay": {"policy_delay": 1},
    "lower-entropy": {"target_entropy": -6},
    "ant": {},
    "ant-plain-actions": {},
}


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


def env_of(case: str) -> str:
    return "Ant-v5" if case.startswith("ant") else "Walker2d-v5"


def build(case: str, seed: int) -> VMOC:
    model = VMOC("MlpPolicy", env_of(case), n_options=1, seed=seed, **CASES[case])
    if case == "unit-weights":
        assert isinstance(model.policy.controller, CategoricalController)
        model.policy.controller.keeps_unit_rows = True
        model.policy.upkeep = Upkeep(model.policy)
    for critic in [module for module in model.policy.modules() if isinstance(module, CategoricalCritic)]:
        if case == "ant-plain-actions":
            critic.gains = None
        if case == "layer-norm":
            critic.hidden = th.nn.ModuleList(map(RowNormalized, critic.hidden))
    return model


def run(case: str, seed: int) -> dict[str, Any]:
    model, envs, returns = build(case, seed), make_vec_env(env_of(case), EPISODES, seed=10_000 + seed), []
    for steps in CHECKS:
        model.learn(steps - model.num_timesteps, reset_num_timesteps=False)
        returns.append(round(float(np.mean(evaluate_policy(model, envs, EPISODES)[0]))))
    return {"steps": model.num_timesteps, "returns": returns}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--results", type=Path, default=results_file.FOLDER / "learner_parts.jsonl")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {list(CASES)}")
    th.set_num_threads(1)
    results_file.fill(args.results, args.cases, args.seeds, run)
    rows = sorted(results_file.read(args.results), key=lambda row: row["seed"])
    print("| Case | Mean return, each seed |\n|---|---|")
    for case in CASES:
        if means := [f"{np.mean(row['returns']):,.0f}" for row in rows if row["case"] == case]:
            print(f"| `{case}` | {'; '.join(means)} |")


if __name__ == "__main__":
    main()
