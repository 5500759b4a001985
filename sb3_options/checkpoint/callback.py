"""The checkpoint callback."""

import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from sb3_options.checkpoint import defaults, model_state, other_callbacks, store
from sb3_options.checkpoint.error_hook import ErrorHook
from sb3_options.checkpoint.experience import experience_of
from sb3_options.checkpoint.fingerprint import differences, fingerprint
from sb3_options.checkpoint.lock import FolderLock
from sb3_options.checkpoint.logs import Logs
from sb3_options.checkpoint.signals import StopSignals
from sb3_options.common.algorithm import Algorithm
from sb3_options.support import checks
from sb3_options.support.files import atomic_write
from sb3_options.upgrade import FORMAT_VERSION
from sb3_options.upgrade.checkpoints import upgrade_checkpoint
from sb3_options.upgrade.weights import upgrade_parameters

#: For people, who may want the model before the run ends. Resuming does not read it.
_MODEL = "model.zip"


class ResumableCheckpoint(BaseCallback):
    """Saves a run as it goes, and carries on from the last save when the same script is run again.

    It works with SB3's on-policy and off-policy algorithms. A simulator cannot be saved, so on resuming, the open episodes
    are cut as if by a time limit. SIGTERM, SIGUSR1, SIGUSR2 and Ctrl-C save, then exit with status 128 plus the signal.

    :param path: The checkpoint's folder, which serves one call of ``learn``. That call's total may be raised.
    :param save_freq: Save every so many steps, counted over all envs, at the next start of a rollout.
    :param verbose: 1 to report each save. Resuming is always reported.
    """

    def __init__(self, path: str | os.PathLike[str], save_freq: int = 10_000, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.path = Path(path)
        self.save_freq = checks.whole(1)("save_freq", save_freq)
        #: Holds the folder's lock, the hooks and the signal handlers during a call of ``learn``.
        self._resources = ExitStack()
        self._signals: StopSignals | None = None

    def init_callback(self, model: BaseAlgorithm) -> None:
        self._close()
        super().init_callback(model)

    def _on_training_start(self) -> None:
        model = self.model
        self._root: BaseCallback = self.locals["callback"]
        self._logs = Logs(model, other_callbacks.evaluation_envs(self._root), self.path)
        self._experience = experience_of(model, self.path, self._logs)
        self._total: float = self.locals["total_timesteps"]
        self._settings, self._defaults = fingerprint(model, self._total), defaults.defaults_of(model)
        self._saved_at: int | None = None
        with ExitStack() as resources:
            self._lock = resources.enter_context(closing(FolderLock(self.path)))
            if store.exists(self.path):
                self._resume(store.read(self.path))
            elif at_risk := [*self.path.glob(_MODEL), *self._experience.files_at_risk()]:
                raise ValueError(f"A checkpoint would overwrite {at_risk[0]}. Give it a folder of its own.")
            else:
                # A folder that cannot be written to should fail now, not hours from now.
                self._save()
            resources.enter_context(closing(ErrorHook(model, self._on_error)))
            resources.enter_context(other_callbacks.during_evaluations(self._root, self._stop_if_asked))
            self._resources = resources.pop_all()

    def _resume(self, state: dict[str, Any]) -> None:
        model = self.model
        # Starting this script has emptied the run's logs, so they are put back even if it is refused.
        self._logs.restore_files(state["logs"])
        if isinstance(model, Algorithm) and state["version"] < FORMAT_VERSION:
            self._keep_first_defaults(model, state := upgrade_checkpoint(state, model))
            state["model"]["parameters"] = upgrade_parameters(state["model"]["parameters"], state["version"], model.policy)
        elif isinstance(model, Algorithm):
            self._keep_first_defaults(model, state)
        else:
            self._refuse_changes(state["settings"])
        self._saved_at = state["model"]["counters"]["num_timesteps"]
        self._experience.restore(state)
        model_state.restore(model, state["model"])
        other_callbacks.restore(self._root, state["callbacks"])
        self._logs.resume(state["logs"])
        print(f"Resuming {self.path} at step {model.num_timesteps:,} of {self._total:,.0f}.", file=sys.stderr)

    def _keep_first_defaults(self, model: Algorithm, state: dict[str, Any]) -> None:
        kept = defaults.to_keep(model, state["settings"], state["defaults"])
        self._settings |= {name: state["settings"][name] for name in kept}
        self._refuse_changes(state["settings"])
        # Later saves must hold the defaults that the run began with, not this release's.
        self._defaults |= state["defaults"]
        defaults.rebuild(model, kept, state)
        if kept:
            self._experience = experience_of(model, self.path, self._logs)
            values = ", ".join(f"{name}={value!r}" for name, value in kept.items())
            print(f"The defaults have changed since this run began. It keeps {values}.", file=sys.stderr)

    def _refuse_changes(self, saved_settings: dict[str, Any]) -> None:
        if changed := differences(saved_settings, self._settings):
            raise ValueError(
                f"The checkpoint in {self.path} belongs to another run: {'; '.join(changed)}. "
                "Go back to its settings to resume it, or give this run a folder of its own."
            )

    def _on_rollout_start(self) -> None:
        assert self._saved_at is not None
        if self._signals is None:
            self._lock.in_use = True
            self._signals = self._resources.enter_context(closing(StopSignals()))
        self._experience.on_rollout_start()
        self._stop_if_asked()
        if self.model.num_timesteps // self.save_freq > self._saved_at // self.save_freq:
            self._save()

    def update_locals(self, locals_: dict[str, Any]) -> None:
        """SB3 calls this after each step of the env, before any callback can begin a long evaluation."""
        super().update_locals(locals_)
        self._experience.on_env_step()
        self._stop_if_asked()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        self._experience.on_rollout_end()

    def _on_error(self, error: BaseException) -> None:
        try:
            # A signal to the whole job also kills env workers and game engines, and then the env raises.
            if isinstance(error, Exception) and self._experience.collecting:
                self._stop_if_asked()
        finally:
            self._close()

    def _on_training_end(self) -> None:
        # There is nothing to save if no rollout ran, or if the zoo calls this again after learn has ended.
        if self._signals is not None:
            self._save_and_close()
        self._close()

    def _stop_if_asked(self) -> None:
        if self._signals is not None and self._signals.received:
            self._save_and_close()

    def _save_and_close(self) -> None:
        """Save for the last time, and exit if a signal has asked for that."""
        signals = self._signals
        assert signals is not None
        try:
            self._save()
        finally:
            self._close()
        if signals.received:
            print(f"Saved at step {self._saved_at}, unfinished. Run the same command to go on.", file=sys.stderr)
            signals.exit()

    def _close(self) -> None:
        self._signals = None
        self._resources.close()

    def _save(self) -> None:
        model, steps = self.model, self._experience.steps_kept()
        try:
            state = {
                "settings": self._settings,
                "defaults": self._defaults,
                "layout": getattr(model, "policy_layout", {}),
                "model": model_state.capture(model, steps),
                "callbacks": other_callbacks.capture(self._root, steps, model.n_envs),
            }
            with self._experience.saving() as experience:
                if self._saved_at is not None:
                    with atomic_write(self.path / _MODEL) as file:
                        model.save(file)
                store.write(self.path, state | experience, finished=steps >= self._total)
        except OSError as error:
            kept = "" if self._saved_at is None else f" The previous one, from step {self._saved_at:,}, is intact."
            raise OSError(
                error.errno,
                f"Could not write the checkpoint in {self.path} at step {steps:,}: {error.strerror or error}.{kept} "
                "Free some space or fix the folder, then run the same command again",
            ) from error
        self._saved_at = steps
        if self.verbose:
            print(f"Saved {self.path} at step {steps:,}.")
