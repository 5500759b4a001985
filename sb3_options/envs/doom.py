"""The SVQN paper's three ViZDoom tasks, on the maps that ViZDoom ships."""

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_options.envs.extras import require
from sb3_options.support import checks

_SCENARIOS = {
    "HealthGather": "health_gathering",
    "HealthGatherPoison": "health_gathering_supreme",
    "DefendCenter": "defend_the_center",
}
_SIZE = 84
_working_folder = threading.Lock()


def _shut_down(game: Any, folder: str, owner: int) -> None:
    # A forked worker inherits the finaliser, but the engine is its parent's.
    if os.getpid() == owner:
        game.close()
        shutil.rmtree(folder, ignore_errors=True)


class DoomEnv(gym.Env):
    """Turn left, turn right, and move forward or (in DefendCenter) attack, from a grey 84x84 image and the health.

    Gathering pays 1 for a health pack and 0.001 for each step alive. DefendCenter, which also shows the ammunition,
    pays 4 for a kill, -0.2 for a shot and -1 for a step in which health is lost.

    :param task: ``"HealthGather"``, ``"HealthGatherPoison"`` or ``"DefendCenter"``.
    :param frame_skip: How many of the engine's ticks an action lasts. An episode is cut off after 2,100 ticks.
    :param render_mode: ``"rgb_array"``, or ``"human"`` for a window.
    """

    metadata: dict[str, Any] = {"render_modes": ["human", "rgb_array"], "render_fps": 9}  # noqa: RUF012

    def __init__(self, task: str, frame_skip: int = 4, render_mode: str | None = None) -> None:
        checks.check_names("task", [task], _SCENARIOS)
        self.frame_skip = checks.whole(1)("frame_skip", frame_skip)
        self.render_mode = render_mode
        self._vizdoom, self._cv2 = require("vizdoom", "vizdoom"), require("cv2", "vizdoom")
        self._defending = task == "DefendCenter"
        gauges = {"health": spaces.Box(0, 200, (1,), np.float32)}
        if self._defending:
            gauges["ammo"] = spaces.Box(0, 400, (1,), np.float32)
        self.observation_space = spaces.Dict({"image": spaces.Box(0, 255, (_SIZE, _SIZE, 1), np.uint8), **gauges})
        self.action_space = spaces.Discrete(3)
        self._screen = np.zeros((120, 160, 3), np.uint8)
        self._start_engine(_SCENARIOS[task])

    def _start_engine(self, scenario: str) -> None:
        vizdoom = self._vizdoom
        self._game = game = vizdoom.DoomGame()
        folder = tempfile.mkdtemp(prefix="sb3-options-doom-")
        self._finalizer = weakref.finalize(self, _shut_down, game, folder, os.getpid())
        game.load_config(str(Path(vizdoom.scenarios_path) / f"{scenario}.cfg"))
        game.set_doom_config_path(str(Path(folder) / "vizdoom.ini"))
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        game.set_window_visible(self.render_mode == "human")
        # The engine makes a folder wherever it is started, and has no setting for that.
        with _working_folder:
            previous = os.getcwd()
            os.chdir(folder)
            try:
                game.init()
            finally:
                os.chdir(previous)

    def _counters(self) -> np.ndarray:
        """Health, ammunition, kills, and the gathering maps' own count of health packs less poison."""
        names = ("HEALTH", "AMMO2", "KILLCOUNT", "USER1")
        return np.array([self._game.get_game_variable(getattr(self._vizdoom.GameVariable, name)) for name in names])

    def _observe(self) -> dict[str, np.ndarray]:
        # The engine draws nothing once an episode is over, so the last screen stands in.
        if (state := self._game.get_state()) is not None:
            self._screen = state.screen_buffer
        cv2 = self._cv2
        image = cv2.resize(cv2.cvtColor(self._screen, cv2.COLOR_RGB2GRAY), (_SIZE, _SIZE), interpolation=cv2.INTER_AREA)
        health, ammo = self._counters()[:2].clip(min=0).astype(np.float32)[:, None]
        return {"image": image[..., None], "health": health} | ({"ammo": ammo} if self._defending else {})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._game.set_seed(int(self.np_random.integers(2**31)))
        self._game.new_episode()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if int(action) not in range(3):
            raise ValueError(f"The action must be 0, 1 or 2, not {action}.")
        self._game.set_action([int(action) == button for button in range(3)])
        readings = [self._counters()]
        # One tick at a time, so that a health pack and poison do not cancel out within a step.
        for tick in range(self.frame_skip):
            self._game.advance_action(1, tick == self.frame_skip - 1)
            readings.append(self._counters())
            if self._game.is_episode_finished():
                break
        health, ammo, kills, packs = np.diff(readings, axis=0).T
        dead = bool(self._game.is_player_dead())
        if self._defending:
            reward = 4 * kills.sum() + 0.2 * ammo.clip(max=0).sum() - (health < 0).any()
        else:
            reward = (packs > 0).sum() + 0.001
        return self._observe(), float(reward), dead, self._game.is_episode_finished() and not dead, {}

    def render(self) -> Any:
        return self._screen.copy() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._finalizer()
