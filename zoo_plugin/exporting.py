"""``sb3-options export``."""

import argparse
from contextlib import closing

from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_options.analysis import export_onnx
from sb3_options.support.masks import has_masks
from zoo_plugin.registration import ALGORITHMS
from zoo_plugin.runs import open_saved


def export(args: argparse.Namespace) -> None:
    """Export a saved model. This opens its pickles and evaluates its run's settings, so it must be trusted."""
    run = open_saved(args.run, args.env)
    if run.algo not in ALGORITHMS:
        raise ValueError(f"{args.run} is a run of {run.algo}. This command takes runs of {', '.join(ALGORITHMS)}.")
    output = args.output or run.model_path.with_suffix(".onnx")
    model = run.load_model("cpu")
    # The file takes the model's own observations, so the env may lack the wrappers that made them.
    run.check_env(model, observations=False)
    with closing(run.make_env(seed=0)) as env:
        export_onnx(
            model,
            output,
            vec_normalize=unwrap_vec_normalize(env),
            action_masks=has_masks(env),
            option_input=args.option_input,
        )
    print(f"Wrote {output}")
