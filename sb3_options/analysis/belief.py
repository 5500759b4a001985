"""Writing the pictures of a model's belief."""

import os
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_options.analysis.belief_report import trace
from sb3_options.analysis.episodes import single_env
from sb3_options.support import checks
from sb3_options.svqn import SVQN

#: For each picture, its word for what the model gives.
_PICTURES = {"prediction": "predicted", "reconstruction": "reconstructed"}


def belief_pictures(model: BaseAlgorithm) -> list[str]:
    """The names of the pictures whose networks the model trains."""
    return [name for name in _PICTURES if isinstance(model, SVQN) and getattr(model, f"{name}_coef")]


def write_belief_picture(
    name: str, model: SVQN, env: VecEnv, folder: Path, steps: int, deterministic: bool, seed: int
) -> Path:
    # Matplotlib is slow to load, and a program that only exports or measures has no use for it.
    from sb3_options.analysis.belief_figures import draw_trace

    played, path = trace(model.policy, env, steps, deterministic, seed, name == "reconstruction"), folder / f"{name}.png"
    folder.mkdir(parents=True, exist_ok=True)
    draw_trace(played, path, _PICTURES[name])
    return path


def draw_belief(
    model: SVQN, env: GymEnv, folder: str | os.PathLike[str], *, steps: int = 40, deterministic: bool = True, seed: int = 0
) -> list[Path]:
    """Draw the start of an episode beside what SVQN's belief makes of it.

    A model with a ``prediction_coef`` gets ``prediction.png``, and one with a ``reconstruction_coef`` ``reconstruction.png``.

    :param env: A single env, wrapped as in training. The steps that a ``FlickerObservation`` blanks are marked.
    :param folder: The folder to write to, which is made if need be.
    :param steps: The most steps to play. Of images, the last 12 are shown.
    :param deterministic: Take the likeliest actions instead of drawing them.
    :param seed: The env's seed.
    :return: The files that were written.
    """
    if not isinstance(model, SVQN):
        raise ValueError(f"draw_belief needs an SVQN model, whose belief can be decoded, not {type(model).__name__}.")
    if not (names := belief_pictures(model)):
        raise ValueError(
            "This model neither predicts nor reconstructs. Train it with a prediction_coef or reconstruction_coef."
        )
    venv, steps, seed = single_env(env, "draw_belief"), checks.whole(1)("steps", steps), checks.whole(0)("seed", seed)
    return [write_belief_picture(name, model, venv, Path(folder), steps, deterministic, seed) for name in names]
