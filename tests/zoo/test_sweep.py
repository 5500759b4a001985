"""``sb3-options sweep``, ``report`` and ``benchmark``, through the real zoo."""

import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import psutil
import pytest
import rl_zoo3
from filelock import FileLock

import zoo_plugin
from sb3_options import VMOC
from sweep_helpers import FORMAT_1, FORMAT_1_SWEEP, TINY, command, saved_steps, start, wait_for
from zoo_plugin.sweep import arguments, folders, local, worker
from zoo_plugin.sweep.folders import RunFolder
from zoo_plugin.sweep.plan import SUITES, Run

zoo_plugin.register()


def test_an_unfinished_sweep_of_format_1_is_finished(in_process, capsys):
    shutil.copytree(FORMAT_1, "logs")
    command(FORMAT_1_SWEEP)
    assert "at step 40 of 64" in capsys.readouterr().err
    # Format 1 had no checkpoint for PPO, so that run starts over, and what it had written is kept.
    for algo, updates in (("vmoc", 11), ("ppo", 4)):
        (run,) = Path("logs", algo).iterdir()
        model = rl_zoo3.ALGOS[algo].load(run / "CartPole-v1.zip")
        assert RunFolder(run).finished and (model.num_timesteps, model._n_updates) == (64, updates)
        assert np.load(run / "evaluations.npz")["timesteps"].tolist() == [16, 32, 48, 64]
    for name in ("best_model.zip", "evaluations.npz", "0.monitor.csv"):
        assert (run / "attempt_1" / name).read_bytes() == (FORMAT_1 / "ppo" / run.name / name).read_bytes()


def test_a_killed_sweep_is_finished_by_the_same_command_and_reported(here, capsys, zoo):
    sweep = (
        f"sweep --algo vmoc sac --env Pendulum-v1 --seeds 2 -n 1500 --checkpoint-freq 300 --jobs 2 --eval-episodes 1 {TINY}"
        " --eval-freq 500"
    )
    runs = [here / "logs" / algo / f"Pendulum-v1_{number}" for number in (1, 2) for algo in ("vmoc", "sac")]
    process = start(sweep, here, start_new_session=True)
    wait_for(lambda: any(RunFolder(run).finished for run in runs[:2]) and saved_steps(runs[2]) >= 300, process)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    done = {run: (run / "Pendulum-v1.zip").stat().st_mtime_ns for run in runs if RunFolder(run).finished}
    killed_at = saved_steps(runs[2])
    assert done and runs[2] not in done

    command(sweep)
    assert sorted(here.glob("logs/*/*")) == sorted(runs)
    assert done == {run: (run / "Pendulum-v1.zip").stat().st_mtime_ns for run in done}
    assert f"at step {killed_at:,} of 1,500" in (runs[2] / "output.txt").read_text()
    for index, run in enumerate(runs):
        model = rl_zoo3.ALGOS[run.parent.name].load(run / "Pendulum-v1.zip")
        assert (model.seed, model.num_timesteps, model._n_updates) == (index // 2, 1500, 70)
        assert np.load(run / "evaluations.npz")["timesteps"].tolist() == [500, 1000, 1500]
    command(sweep)
    assert "4 had finished already" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="--n-timesteps was 1500 and is 1000"):
        command(f"{sweep} -n 1e3")

    zoo("enjoy", "--algo vmoc --env Pendulum-v1 -f logs --no-render -n 201")
    command("report -f logs -o out")
    curves, table = pd.read_csv("out/curves.csv"), pd.read_csv("out/table.csv").set_index("name")
    finals = [np.load(run / "evaluations.npz")["results"][-1].mean() for run in runs[::2]]
    assert table.loc["vmoc", "mean"] == pytest.approx(np.mean(finals)) and table["runs"].tolist() == [2, 2]
    assert (curves.groupby("run")["seconds"].diff().dropna() >= 0).all() and curves["seconds"].notna().all()

    Path("benchmark.md").write_text("the user's own")
    command("benchmark -f logs -o out/zoo.md -n 201")
    assert [line.split("|")[1].strip() for line in Path("out/zoo.md").read_text().splitlines()[-2:]] == ["sac", "vmoc"]
    assert Path("benchmark.md").read_text() == "the user's own"


def test_a_failed_run_stops_no_other_and_can_be_corrected(here):
    sweep = "sweep --env CartPole-v1 -n 64 --eval-episodes 1 --jobs 2 --variant 'flat=vmoc -params n_options:{}' --variant"
    sweep += " 'rppo=ppo_lstm -conf ppo_lstm-small -params n_envs:2 n_steps:32 batch_size:32 n_epochs:1'"
    with pytest.raises(SystemExit, match=r"1 of 2 run\(s\) failed"):
        command(sweep.format(0))
    assert "n_options" in Path("logs/vmoc/CartPole-v1_1/output.txt").read_text().splitlines()[-1]
    assert Path("logs/ppo_lstm/CartPole-v1_1/CartPole-v1.zip").exists()
    command(sweep.format(1))
    assert np.load("logs/vmoc/CartPole-v1_1/evaluations.npz")["timesteps"].tolist() == list(range(6, 65, 6))
    assert VMOC.load("logs/vmoc/CartPole-v1_1/CartPole-v1.zip").n_options == 1


@pytest.mark.parametrize("swept", [True, False])
def test_a_run_resumes_with_its_own_settings_after_a_shipped_block_has_changed(
    swept, here, in_process, zoo, monkeypatch, capsys
):
    for module in ("config", "resuming"):
        monkeypatch.setattr(f"zoo_plugin.{module}.FOLDER", here)
    given = "-n 40 --eval-freq -1 -params learning_starts:20 batch_size:4"

    def train(settings):
        callback = "callback: [sb3_options.ResumableCheckpoint: {save_freq: 10}]"
        Path("vmoc.yml").write_text(f"default: {{policy: MlpPolicy, {callback}, {settings}}}")
        if swept:
            (folder,) = folders.claim(here / "logs", [Run("vmoc", "vmoc", "CartPole-v1", 0, arguments.parse(given.split()))])
            worker.work(folder.path)
        else:
            zoo("train", f"--algo vmoc --env CartPole-v1 {given}")

    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr(VMOC, "train", lambda *_, **__: 1 / 0)
        train("gamma: 0.9, tau: 0.5")
    train("gamma: 0.8, n_options: 2")
    model, printed = VMOC.load("logs/vmoc/CartPole-v1_1/CartPole-v1.zip"), "".join(capsys.readouterr())
    assert (model.gamma, model.tau, model.n_options, model.num_timesteps) == (0.9, 0.5, 4, 40)
    assert "It keeps its own gamma, n_options, tau." in printed and "at step 20 of 40" in printed


def test_sigterm_reaches_the_run_which_saves(here):
    Path("own.yml").write_text("default: {policy: MlpPolicy, callback: [sb3_options.ResumableCheckpoint: {save_freq: 123}]}")
    process, run = (
        start(f"sweep --algo vmoc --env Pendulum-v1 --seeds 2 -n 1e6 -conf own.yml {TINY}", here),
        here / "logs/vmoc",
    )
    wait_for(lambda: saved_steps(run / "Pendulum-v1_1") > 0, process)
    (child,) = psutil.Process(process.pid).children()
    process.terminate()
    assert "Run the same command" in process.communicate()[1] and process.returncode == 143 and not child.is_running()
    assert "unfinished" in (run / "Pendulum-v1_1/output.txt").read_text() and saved_steps(run / "Pendulum-v1_1") < 10_000
    assert sorted(path.name for path in run.iterdir()) == ["Pendulum-v1_1", "Pendulum-v1_2"]
    assert not list(run.glob("*/*.zip")) and not (run / "Pendulum-v1_2/output.txt").exists()


def test_a_run_that_another_process_holds_is_waited_for_and_not_doubled(here, monkeypatch):
    (folder,) = folders.claim(here, [Run("vmoc", "vmoc", "Pendulum-v1", 0, {})])
    acquire, other = FileLock.acquire, folder.lock().acquire().lock

    def finish_meanwhile(lock, *args, **kwargs):
        folder.mark_finished()
        other.release()
        return acquire(lock, *args, **kwargs)

    monkeypatch.setattr(FileLock, "acquire", finish_meanwhile)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    worker.work(folder.path)
    assert not (folder.path / "Pendulum-v1").exists()


def test_workers_share_a_study_and_redo_a_trial_that_was_cut_short(here):
    journal = here / "logs/studies/svqn-CartPole-v1/journal.log"
    journal.parent.mkdir(parents=True)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(journal)))
    study = optuna.create_study(storage=storage, study_name="svqn-CartPole-v1", direction="maximize")
    study.ask().set_user_attr("worker", str(journal.parent / "worker_1"))
    command("sweep --algo svqn --env CartPole-v1 --trials 4 --jobs 2 -n 40 --eval-episodes 1 -params learning_starts:32")
    cut, *others = study.trials
    assert cut.state.name == "FAIL" and {trial.state.name for trial in others} == {"COMPLETE"} and len(others) in (4, 5)
    assert len({trial.params["kl_coef"] for trial in others}) == len(others)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ("--suite vmoc-paper", 10 * 10 * 10),
        ("--suite svqn-paper", (7 * 7 + 3) * 5),
        ("--suite memory control doom belief", 4 * 3 * 3 + 6 * 3 * 5 + 10 * 3 + 3 * 3),
        ("--suite memory --algo svqn", 3 * 5),
        ("--suite control --algo sac vmoc-paper --env Hopper-v5 --seeds 1", 1),
    ],
)
def test_a_dry_run_lists_the_runs_and_writes_nothing(options, count, here, capsys):
    command(f"sweep {options} --dry-run")
    *lines, total = capsys.readouterr().out.splitlines()
    assert len(set(lines)) == count and total == f"{count} run(s)." and not list(here.iterdir())


@pytest.mark.parametrize("suite", [path.stem for path in sorted(SUITES.glob("*.yml"))])
def test_every_variant_of_a_suite_is_accepted_by_its_algorithm(suite, here, zoo, monkeypatch):
    claimed, built = {}, []
    monkeypatch.setattr(local, "run_locally", lambda runs, *_: claimed.update({(r.run.name, r.run.env[:4]): r for r in runs}))
    envs = {"svqn-paper": "--env FlickeringPong-v0 DoomHealthGather-v0", "vmoc-paper": "--env Reacher-v5"}.get(suite, "")
    with pytest.raises(SystemExit, match="failed"):
        command(f"sweep --suite {suite} {envs} --seeds 1 --eval-freq -1")
    monkeypatch.setattr(rl_zoo3.exp_manager.ExperimentManager, "learn", lambda _, model: built.append(model.env.close()))
    monkeypatch.setattr(rl_zoo3.exp_manager.ExperimentManager, "save_trained_model", lambda *_: None)
    for folder in claimed.values():
        monkeypatch.setattr(sys, "argv", ["train.py", *worker.zoo_command(folder.run, folder.path)])
        rl_zoo3.train.train()
    assert len(built) == len(claimed) > 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--algo vmco --env Pendulum-v1", "Did you mean 'vmoc'"),
        ("--algo flat=vmoc --env Pendulum-v1", "algorithm 'flat=vmoc'"),
        ("--algo vmoc --env Pendulum", "knows no env 'Pendulum'"),
        ("--algo vmoc", "nothing to run"),
        ("--suite svqn_paper", "Did you mean 'svqn-paper'"),
        ("--suite control --algo td3", "variant of the suite 'td3'"),
        ("--suite control --seed 3", "Use --seeds"),
        ("--suite control -n lots", "not a number of steps"),
        ("--suite control -params gamma=0.9", "key:value"),
        ("--suite control --variant flat", "is not a variant"),
        ("--suite control --trials 5 --seeds 2", "no effect on a study"),
        ("--algo sac --variant sac=vmoc --env Pendulum-v1", "same name"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(options, message, here):
    with pytest.raises(SystemExit, match=message):
        command(f"sweep {options}")
    assert not list(here.iterdir())


def test_arguments_merge_key_by_key_and_survive_a_round_trip():
    merged = arguments.parse(shlex.split("-n 1e3 -params a:1 b:'x:y' --eval-freq -1 -P")) | arguments.parse(
        ["--hyperparams=a:2"]
    )
    assert " ".join(arguments.words(merged)) == "--n-timesteps 1000 --hyperparams a:2 b:x:y --eval-freq -1 --progress"
    assert arguments.parse(arguments.words(merged)) == merged
    assert arguments.differences(merged, merged | {"--device": ["cpu"]}) == []
