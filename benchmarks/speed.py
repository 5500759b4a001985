"""The speed of whole ``learn`` loops on one thread, as ratios to a peer that runs in turns with them.

python benchmarks/speed.py                 # every comparison that this machine can run
python benchmarks/speed.py sac pixels      # some of them; SBX takes part if `pip install sbx-rl` has been run
"""

import argparse
import importlib
import importlib.util
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch as th

from sb3_options.learner.progress import Behavior
from turns import take_turns

LEARNING_STARTS = 1000


def build(algorithm: str, env: str, policy: str = "MlpPolicy", device: str = "cpu", **arguments: Any) -> Any:
    package, name = algorithm.split(".")
    warm_up = {} if name in ("PPO", "DAC") else {"learning_starts": LEARNING_STARTS}
    return getattr(importlib.import_module(package), name)(policy, env, seed=0, device=device, **warm_up, **arguments)


def behaving(behavior: Behavior, *args: Any, **kwargs: Any) -> Any:
    """A model whose episodes are all of one kind. A run's speed lies between those of the kinds."""
    model = build(*args, **kwargs)
    model._progress.next_behavior = lambda ways: behavior
    return model


#: For each group of speed-ups, a function or a class of ours and what takes its place.
PLAIN: dict[str, tuple[str, Any]] = {
    "recording": ("accelerate.runner.recording_works", lambda: False),
    "NumPy on small tensors": ("accelerate.recording.tape.with_numpy", lambda *call: None),
    "shared memory": ("accelerate.recording.tape.relocate", lambda calls, outputs: (calls, outputs)),
    "GRU's own gradient": ("networks.cores.unroll_gru", lambda gru, inputs, state: gru(inputs, state[None].contiguous())[0]),
}


def without(part: str, algorithm: str, env: str) -> Any:
    patch(f"sb3_options.{PLAIN[part][0]}", PLAIN[part][1]).start()
    return behaving(Behavior.TASK, algorithm, env)


def uncompressed(builder: Any) -> Any:
    patch("sb3_options.replay.ring.EpisodeBuffer._is_compressed", lambda buffer, name: False).start()
    return builder()


def with_full_buffer(algorithm: str, env: str, size: int) -> Any:
    """A model whose buffer holds its first steps, over and over, in every row."""
    model = build(algorithm, env, buffer_size=size).learn(LEARNING_STARTS)
    buffer, ends = model.replay_buffer, dict(model.replay_buffer.final_frames)
    for column in buffer.columns.values():
        column[:] = np.resize(column[:LEARNING_STARTS], column.shape)
    for start in range(0, size, LEARNING_STARTS):
        buffer.final_frames.update({(start + row, env): frame for (row, env), frame in ends.items()})
    buffer.full = True
    return model


class Comparison(NamedTuple):
    #: The first is the peer.
    builders: dict[str, Any]
    steps_per_turn: int
    #: What is counted: env steps, or frames that get a TD loss.
    unit: str = "steps"
    on_gpu: bool = False


VMOC, SVQN, CHEETAH, CARTPOLE = "sb3_options.VMOC", "sb3_options.SVQN", "HalfCheetah-v5", "CartPole-v1"
SAC_SIZES: dict[str, Any] = {"batch_size": 256, "policy_kwargs": {"net_arch": [256, 256]}}
on_task = partial(behaving, Behavior.TASK)
as_sac = partial(build, env=CHEETAH, **SAC_SIZES)
on_pixels = partial(build, env="FlickeringPong-v0", policy="CnnPolicy", buffer_size=10_000)
COMPARISONS = {
    "sac": Comparison(
        {
            "SAC": partial(as_sac, "stable_baselines3.SAC"),
            "VMOC": partial(on_task, VMOC, CHEETAH),
            "VMOC while skills run": partial(behaving, Behavior.RANDOM_SKILLS, VMOC, CHEETAH),
            "VMOC while the explorer runs": partial(behaving, Behavior.NOVELTY, VMOC, CHEETAH),
            "VMOC with one option": partial(on_task, VMOC, CHEETAH, n_options=1),
            "VMOC at SAC's sizes": partial(on_task, VMOC, CHEETAH, **SAC_SIZES),
            **({"SBX's SAC": partial(as_sac, "sbx.SAC")} if importlib.util.find_spec("sbx") else {}),
        },
        40,
    ),
    # Our default batch is 8 windows of 16 frames, every 16 steps.
    "pixels": Comparison(
        {
            "DQN": partial(on_pixels, "stable_baselines3.DQN", batch_size=128, train_freq=16),
            "SVQN": partial(on_pixels, SVQN),
            "DRQN": partial(on_pixels, "sb3_options.DRQN"),
        },
        128,
        "frames",
    ),
    "compression": Comparison(
        {"Plain frames": partial(uncompressed, partial(on_pixels, SVQN)), "Compressed": partial(on_pixels, SVQN)}, 256
    ),
    **{
        f"{name}-buffer": Comparison(
            {f"{n:,} rows": partial(with_full_buffer, algorithm, env, n) for n in (10**5, 10**6)}, steps
        )
        for name, algorithm, env, steps in (("vmoc", VMOC, CHEETAH, 40), ("svqn", SVQN, CARTPOLE, 160))
    },
    # A turn is one rollout of 2,048 steps and its ten epochs.
    "ppo": Comparison(
        {"PPO": partial(build, "stable_baselines3.PPO", CHEETAH), "DAC": partial(build, "sb3_options.DAC", CHEETAH)}, 2048
    ),
    "options": Comparison({f"{n} options": partial(build, VMOC, "SparseHalfCheetah-v0", n_options=n) for n in (32, 320)}, 40),
    **{
        f"{name}-parts": Comparison(
            {"Whole": partial(on_task, *case)} | {f"Without {part}": partial(without, part, *case) for part in PLAIN}, steps
        )
        for name, *case, steps in (("vmoc", VMOC, CHEETAH, 30), ("svqn", SVQN, CARTPOLE, 80))
    },
    "length": Comparison({f"{n} steps": partial(build, SVQN, "Pendulum-v1", sequence_length=n) for n in (16, 160)}, 40),
    "gpu": Comparison(
        {
            "SAC": partial(as_sac, "stable_baselines3.SAC", device="cuda"),
            "VMOC": partial(as_sac, VMOC, device="cuda"),
            "VMOC, `compile_update=True`": partial(as_sac, VMOC, device="cuda", compile_update=True),
            "VMOC, `record_update=False`": partial(as_sac, VMOC, device="cuda", record_update=False),
            "VMOC at its defaults": partial(build, VMOC, CHEETAH, device="cuda"),
            "VMOC at its defaults, on the CPU": partial(build, VMOC, CHEETAH),
        },
        100,
        on_gpu=True,
    ),
    "gpu-pixels": Comparison(
        {
            "DQN": partial(on_pixels, "stable_baselines3.DQN", batch_size=128, train_freq=16, device="cuda"),
            "SVQN": partial(on_pixels, SVQN, device="cuda"),
            "SVQN, `record_update=False`": partial(on_pixels, SVQN, device="cuda", record_update=False),
            "SVQN, on the CPU": partial(on_pixels, SVQN),
        },
        320,
        "frames",
        on_gpu=True,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comparisons", nargs="*", help=", ".join(COMPARISONS))
    parser.add_argument("--rounds", type=int, default=15, help="turns for each model (default: 15)")
    args = parser.parse_args()
    if unknown := set(args.comparisons) - set(COMPARISONS):
        parser.error(f"unknown comparisons {sorted(unknown)}; choose from {list(COMPARISONS)}")
    possible = [name for name, comparison in COMPARISONS.items() if th.cuda.is_available() or not comparison.on_gpu]
    if impossible := set(args.comparisons) - set(possible):
        parser.error(f"{sorted(impossible)} need a CUDA GPU, and torch finds none")
    print("| Comparison | Model | A second | Median ratio to the first | Quartiles |\n|---|---|---|---|---|")
    for name in args.comparisons or possible:
        builders, steps, unit, on_gpu = COMPARISONS[name]
        timings = take_turns(builders, LEARNING_STARTS + 3 * steps, steps, args.rounds, on_gpu)
        peer = getattr(next(iter(timings.values())), unit)
        for model, timing in timings.items():
            rates = getattr(timing, unit)
            low, ratio, high = np.percentile(rates / peer, [25, 50, 75])
            print(
                f"| `{name}` | {model} | {np.median(rates):,.0f} {unit} | {ratio:.2f} | {low:.2f} to {high:.2f} |", flush=True
            )


if __name__ == "__main__":
    main()
