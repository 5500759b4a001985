"""One run of a sweep, through the zoo's ``train``: ``python -m zoo_plugin.sweep.worker FOLDER``."""

import signal
import sys
import time
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote

import optuna
import rl_zoo3
import rl_zoo3.train
import yaml
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import configure_logger

import zoo_plugin
from sb3_options.checkpoint import store
from zoo_plugin import resuming
from zoo_plugin.sweep import arguments
from zoo_plugin.sweep.folders import RunFolder
from zoo_plugin.sweep.plan import Run

#: The evaluations in a run, unless --eval-freq is given.
_EVALUATIONS = 10


class _ReportProgress(BaseCallback):
    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.folder, self.next_report = folder, 0.0

    def _on_step(self) -> bool:
        if time.monotonic() > self.next_report:
            self.next_report = time.monotonic() + 2
            self.folder.progress = self.num_timesteps / self.model._total_timesteps
        return True


class _Manager(ExperimentManager):
    """The zoo's manager, in the folder that the sweep has chosen, and with a checkpoint where one is possible."""

    folder: ClassVar[RunFolder]
    run: ClassVar[Run]
    is_resuming: bool

    def locate_run(self, hyperparams: dict[str, Any]) -> resuming.Location:
        checkpoint = dict(resuming.checkpoint_arguments(hyperparams.get("callback")) or {})
        if "path" in checkpoint:
            raise ValueError("A sweep gives each run's checkpoint its own folder. Remove 'path' from the YAML.")
        if self.run.checkpoint_freq:
            checkpoint["save_freq"] = self.run.checkpoint_freq
        can_resume = self.run.trials is None and issubclass(rl_zoo3.ALGOS[self.algo], OnPolicyAlgorithm | OffPolicyAlgorithm)
        if not can_resume:
            print(f"{'A trial' if self.run.trials else self.algo} has no checkpoint: if it is interrupted, it starts over.")
        if not store.exists(self.folder.checkpoint):
            self.folder.set_results_aside()
        hyperparams["callback"] = resuming.with_checkpoint(hyperparams.get("callback"), checkpoint if can_resume else None)
        return resuming.Location(self.folder.path, self.folder.checkpoint if can_resume else None)

    def read_hyperparameters(self) -> Any:
        hyperparams, saved = super().read_hyperparameters()
        if self.n_timesteps > 0:
            # The zoo would record the YAML's number despite -n, and its benchmark tool would report that.
            saved["n_timesteps"] = self.n_timesteps
        if self.run.trials is not None:
            # The zoo records no block for a study, and a later sweep needs one to notice a change.
            self.create_log_folder()
            Path(self.params_path, "config.yml").write_text(yaml.dump(saved))
        return hyperparams, saved

    def create_callbacks(self) -> None:
        if "--eval-freq" not in self.run.arguments:
            self.eval_freq = max(self.n_timesteps // _EVALUATIONS, 1)
        super().create_callbacks()
        self.callbacks.append(_ReportProgress(self.folder))

    def learn(self, model: Any) -> None:
        if self.tensorboard_log is not None:
            # The zoo passes no name, and SB3 would number an algorithm's runs in the order in which they start.
            name = quote(f"{self.run.name}_seed{self.run.seed}", safe="")
            model.set_logger(configure_logger(self.verbose, self.tensorboard_log, name, not self.is_resuming))
        super().learn(model)

    def hyperparameters_optimization(self) -> None:
        storage: Any = self.storage
        if storage.endswith(".log"):
            storage = optuna.storages.JournalStorage(JournalFileBackend(storage))
        # Workers that set up a new database at the same moment would collide.
        with FileLock(self.folder.path.with_name("lock")):
            study = optuna.create_study(storage=storage, study_name=self.study_name, load_if_exists=True, direction="maximize")
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            # We hold this worker's lock, so its trial was cut short. Left as running, it would count toward the total.
            if trial.user_attrs.get("worker") == str(self.folder.path):
                study.tell(trial.number, state=TrialState.FAIL)
        # A worker that starts again must not draw its first trials again.
        self.seed += 1000 * len(study.trials)
        try:
            super().hyperparameters_optimization()
        except ValueError:
            # The zoo ends by printing the best trial. There is none while other workers are still on the first ones.
            states = [trial.state for trial in study.trials if trial.state not in (TrialState.FAIL, TrialState.WAITING)]
            if len(states) < (self.run.trials or 0) or set(states) == {TrialState.PRUNED}:
                raise

    def objective(self, trial: optuna.Trial) -> float:
        trial.set_user_attr("worker", str(self.folder.path))
        progress = (trial.number + 1) / (self.run.trials or 1)
        try:
            value = super().objective(trial)
        except optuna.TrialPruned:
            self.folder.progress = progress
            raise
        self.folder.progress = progress
        return value


def zoo_command(run: Run, folder: Path) -> list[str]:
    """The arguments of the zoo's ``train``."""
    own = {"--num-threads": ["1"], "--seed": [str(run.seed)]}
    if run.trials is None:
        own["--log-folder"] = [str(folder.parent.parent)]
    else:
        study = folder.parent
        # A journal is locked with a symbolic link, which Windows lets few users make.
        storage = f"sqlite:///{study / 'study.db'}" if sys.platform == "win32" else str(study / "journal.log")
        own |= {"--log-folder": [str(folder)], "--storage": [storage], "--study-name": [study.name]}
        own |= {"--optimize-hyperparameters": [], "--no-optim-plots": [], "--max-total-trials": [str(run.trials)]}
    return ["--algo", run.algo, "--env", run.env, *arguments.words(own | run.arguments)]


def work(path: Path) -> None:
    """Bring a folder's run to its end. If another process is on it, wait for that, and go on where it stops."""
    zoo_plugin.register()
    # On KeyboardInterrupt the zoo would save a final model and return as if the run were whole.
    signal.signal(signal.SIGINT, lambda number, _: sys.exit(128 + number))
    folder = RunFolder(path)
    with folder.lock():
        if folder.finished:
            return
        run = folder.run
        assert run is not None
        _Manager.folder, _Manager.run = folder, run
        rl_zoo3.train.ExperimentManager = _Manager  # type: ignore[misc]
        sys.argv = ["train.py", *zoo_command(run, path)]
        sys.orig_argv = ["python", "-m", "rl_zoo3.train", *sys.argv[1:]]
        rl_zoo3.train.train()
        folder.mark_finished()


if __name__ == "__main__":
    work(Path(sys.argv[1]))
