"""Makes the zoo's evaluation and playback obey action masks. Other algorithms' ``predict`` never looks at these masks."""

import functools
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import rl_zoo3
from rl_zoo3 import callbacks, exp_manager, utils
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_options import MaskableEvalCallback
from sb3_options.support.masks import has_masks, masks_from


def _is_playback_program() -> bool:
    """Whether this is one of the zoo's two playback scripts, or a program that has imported the zoo's ``enjoy``."""
    return Path(sys.argv[0]).stem in ("enjoy", "record_video") or "rl_zoo3.enjoy" in sys.modules


class _TrialEvalCallback(callbacks.TrialEvalCallback, MaskableEvalCallback):
    """The zoo's callback for Optuna trials, on top of ours."""


class _MaskSource(VecEnvWrapper):
    """Offers an env's masks to ``predict`` until it is closed."""

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self._context = ExitStack()
        self._context.enter_context(masks_from(venv))

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        return self.venv.step_wait()

    def close(self) -> None:
        self._context.close()
        super().close()


def install() -> None:
    """Swap our callbacks in where the experiment manager makes them, and offer masks in the playback scripts."""
    module: Any = exp_manager
    module.EvalCallback, module.TrialEvalCallback = MaskableEvalCallback, _TrialEvalCallback
    zoo_create = utils.create_test_env

    @functools.wraps(zoo_create)
    def create_test_env(*args: Any, **kwargs: Any) -> VecEnv:
        env = zoo_create(*args, **kwargs)
        # In a user's own program, this env's masks would leak into calls of predict that concern another env.
        return _MaskSource(env) if _is_playback_program() and has_masks(env) else env

    utils.create_test_env = rl_zoo3.create_test_env = create_test_env
