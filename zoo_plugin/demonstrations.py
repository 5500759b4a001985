"""``demonstrations`` in YAML: a Minari dataset's id, or the path of a replay buffer that SB3 saved, which is a pickle."""

from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.save_util import load_from_pkl

from sb3_options.envs.extras import require


class AddDemonstrations(BaseCallback):
    """Adds them as a run begins. A run that was resumed, or was given a buffer, has steps already, and gets none."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.source = source

    def _on_rollout_start(self) -> None:
        model: Any = self.model
        if model.replay_buffer.size() == 0:
            model.add_demonstrations(_open(self.source))

    def _on_step(self) -> bool:
        return True


def _open(source: str) -> Any:
    if Path(source).is_file():
        return load_from_pkl(source)
    try:
        return require("minari", "minari").load_dataset(source)
    except (FileNotFoundError, ValueError) as error:
        raise ValueError(
            f"demonstrations={source!r} is neither a file nor a Minari dataset on this machine ({error})."
        ) from None
