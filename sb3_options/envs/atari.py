"""Flickering Atari, as in the SVQN paper."""

from typing import Any, SupportsFloat

import gymnasium as gym
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv, FireResetEnv

from sb3_options.envs.extras import require
from sb3_options.envs.wrappers import FlickerObservation
from sb3_options.support import checks


class FlickeringAtariEnv(gym.Env):
    """One grey 84x84 frame every four of the game's, blanked at random. Rewards and episodes are the game's own.

    :param game: The game's name in ALE's ``...NoFrameskip-v4`` ids.
    :param flicker_probability: The chance that a frame is blanked.
    :param render_mode: ``"rgb_array"`` or ``"human"`` show the game, which does not flicker.
    :param repeat_action_probability: The chance that a frame keeps the action of the one before, as in ALE.
    :param episodic_life: End an episode at each lost life. A logged return is then a life's.
    :param fire_reset: Start each episode by pressing FIRE.
    """

    metadata: dict[str, Any] = {"render_modes": ["human", "rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        flicker_probability: float = 0.5,
        render_mode: str | None = None,
        repeat_action_probability: float = 0.0,
        episodic_life: bool = False,
        fire_reset: bool = False,
    ) -> None:
        gym.register_envs(require("ale_py", "atari"))
        require("cv2", "atari")
        sticky = checks.number(0, 1)("repeat_action_probability", repeat_action_probability)
        # The preprocessing reads the screen itself, so the emulator's own observations are made as cheap as it allows.
        cheap: dict[str, Any] = {"obs_type": "grayscale", "disable_env_checker": True}
        emulator = gym.make(f"{game}NoFrameskip-v4", render_mode=render_mode, repeat_action_probability=sticky, **cheap)
        frames: gym.Env = gym.wrappers.AtariPreprocessing(emulator, noop_max=30, frame_skip=4, grayscale_newaxis=True)
        frames = EpisodicLifeEnv(frames) if checks.flag("episodic_life", episodic_life) else frames
        frames = FireResetEnv(frames) if checks.flag("fire_reset", fire_reset) else frames
        self._game = FlickerObservation(frames, flicker_probability)
        self.observation_space, self.action_space = self._game.observation_space, self._game.action_space
        self.render_mode = render_mode
        self.ale = emulator.unwrapped.ale  # type: ignore[attr-defined]

    @property
    def flicker_probability(self) -> float:
        return self._game.probability

    def get_action_meanings(self) -> list[str]:
        """The actions' names, which SB3's Atari wrappers ask for."""
        return self._game.get_wrapper_attr("get_action_meanings")()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._game.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        return self._game.step(action)

    def render(self) -> Any:
        return self._game.render()

    def close(self) -> None:
        self._game.close()
