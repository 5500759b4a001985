"""What a sweep does with folders that exist: it extends or refuses, and loses nothing."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import optuna
import pytest
import rl_zoo3

from sweep_helpers import command
from zoo_plugin import studies
from zoo_plugin.sweep import folders
from zoo_plugin.sweep.folders import RunFolder
from zoo_plugin.sweep.plan import Run

pytestmark = pytest.mark.usefixtures("in_process")

BLOCKS = {
    "vmoc": "learning_starts: 8, train_freq: 8, batch_size: 4, policy_kwargs: {net_arch: [4]}",
    "a2c": "n_steps: 8, normalize: {norm_reward: false}, policy_kwargs: {net_arch: [4]}",
}
RUN = Path("logs/vmoc/CartPole-v1_1")


def sweep(algo="vmoc", options="", settings="gamma: 0.9", total=16):
    Path("my.yml").write_text(f"default: {{policy: MlpPolicy, n_timesteps: {total}, {BLOCKS[algo]}, {settings}}}")
    command(f"sweep --algo {algo} --env CartPole-v1 -conf my.yml --eval-freq 8 --eval-episodes 1 {options}")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and "lock" not in path.name}


@pytest.mark.parametrize("kept", ["checkpoint/state.npz", "checkpoint/buffer-*", "checkpoint/model.zip", "evaluations.npz"])
def test_a_folder_with_any_training_left_in_it_refuses_a_changed_flag(kept):
    sweep()
    for path in {*RUN.glob("*.*z*"), *RUN.glob("checkpoint/*"), RUN / "finished"} - set(RUN.glob(kept)):
        path.unlink()
    before = contents("logs")
    with pytest.raises(SystemExit, match=r"tau was not given and is 0\.5"):
        sweep(options="-params tau:0.5")
    assert contents("logs") == before


@pytest.mark.parametrize("algo", BLOCKS)
def test_an_edit_of_the_user_s_file_is_refused_after_the_sweep_has_finished(algo, capsys):
    options = "-params learning_rate:0.01"
    sweep(algo, options)
    before = contents("logs")
    with pytest.raises(SystemExit, match=r"gamma in my\.yml was 0\.9 and is 0\.8"):
        sweep(algo, options, "gamma: 0.8")
    with pytest.raises(SystemExit, match=r"n_timesteps in my\.yml was 16 and is 8"):
        sweep(algo, options, total=8)
    # The command line overrides the rate, and how often a run is saved does not change it.
    sweep(algo, options, "gamma: 0.9, learning_rate: 0.5, callback: [sb3_options.ResumableCheckpoint: {save_freq: 5}]")
    assert "1 had finished already" in capsys.readouterr().err and contents("logs") == before


@pytest.mark.parametrize("algo", BLOCKS)
def test_a_larger_total_extends_the_runs(algo, capsys):
    sweep(algo)
    sweep(algo, "--dry-run", total=24)
    assert "to be extended" in capsys.readouterr().out
    sweep(algo, total=24)
    sweep(algo, "-n 32")
    sweep(algo, "-n 40")
    sweep(algo, "-n 40")
    printed, (run,) = capsys.readouterr().err, Path("logs", algo).iterdir()
    assert all(f"at step {total - 8} of {total}" in printed for total in (24, 32, 40)) and printed.count("1 had finished") == 1
    assert rl_zoo3.ALGOS[algo].load(run / "CartPole-v1.zip").num_timesteps == 40
    assert np.load(run / "evaluations.npz")["timesteps"].tolist() == [8, 16, 24, 32, 40]


def test_a_run_that_is_running_or_has_no_checkpoint_is_not_extended():
    sweep()
    with RunFolder(RUN).lock(), pytest.raises(SystemExit, match="is running"):
        sweep(options="-n 32")
    shutil.rmtree(RUN / "checkpoint")
    with pytest.raises(SystemExit, match="no checkpoint to go on from"):
        sweep(options="-n 32")
    assert RunFolder(RUN).finished


def test_a_folder_s_name_is_not_read_as_a_pattern(zoo):
    sweep(options="-f logs[v2] --seeds 2")
    zoo("train", "--algo vmoc --env CartPole-v1 -conf my.yml --eval-freq -1 -f logs[v2]")
    assert sorted(path.parent.name for path in Path("logs[v2]").glob("vmoc/*/CartPole-v1.zip")) == [
        f"CartPole-v1_{number}" for number in (1, 2, 3)
    ]


def test_the_listings_that_claim_folders_do_not_grow_with_the_runs(monkeypatch):
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    counts = []
    for runs in (3, 30):
        claimed = folders.claim(Path(f"logs_{runs}"), [Run("vmoc", "vmoc", "CartPole-v1", seed, {}) for seed in range(runs)])
        counts.append(len(listed) - sum(counts))
    assert counts[0] == counts[1] and [folder.path.name for folder in claimed] == [f"CartPole-v1_{n}" for n in range(1, 31)]


STUDY = "sweep --algo svqn --env CartPole-v1 -n 8 --eval-episodes 1 -conf my.yml"


@pytest.mark.parametrize("storage", ["new/study.log", "sqlite:///new/study.db"])
def test_a_study_makes_its_folder_has_no_spare_workers_and_refuses_an_edit(storage):
    Path("my.yml").write_text("default: {policy: MlpPolicy, buffer_size: 500}")
    command(f"{STUDY} --trials 1 --jobs 3 --storage {storage}")
    assert len(os.listdir("new")) == 1
    assert [RunFolder(path).finished for path in Path("logs/studies").glob("*/worker_*")] == [True]
    Path("my.yml").write_text("default: {policy: MlpPolicy, buffer_size: 600}")
    with pytest.raises(SystemExit, match=r"buffer_size in my\.yml was 500 and is 600"):
        command(f"{STUDY} --trials 2 --storage {storage}")


def test_a_worker_that_finds_every_trial_taken_has_finished():
    Path("my.yml").write_text("default: {policy: MlpPolicy}")
    study = optuna.create_study(storage="sqlite:///study.db", study_name="svqn-CartPole-v1", direction="maximize")
    study.ask()
    command(f"{STUDY} --trials 1 --storage sqlite:///study.db")
    assert len(study.trials) == 1 and RunFolder(Path("logs/studies/svqn-CartPole-v1/worker_0")).finished


def test_a_stale_lock_on_a_relative_journal_is_cleared_and_no_new_one_can_dangle(monkeypatch):
    monkeypatch.setattr(studies, "_LOCK_SECONDS", 0.05)
    Path("old").mkdir()
    optuna.storages.journal.JournalFileSymlinkLock("old/study.log").acquire()
    Path("my.yml").write_text("default: {policy: MlpPolicy}")
    locks, symlink, started = [], os.symlink, time.monotonic()

    def lock(target, link):
        assert time.monotonic() < started + 60
        symlink(target, link)
        locks.append(os.path.exists(link))

    monkeypatch.setattr(os, "symlink", lock)
    command(f"{STUDY} --trials 1 --storage old/study.log")
    assert set(locks) == {True} and os.listdir("old") == ["study.log"]


def test_tensorboard_runs_are_named_by_variant_and_seed_and_go_on_in_their_folder():
    for total in (16, 32):
        sweep(options="--variant flat=vmoc --first-seed 3 -tb board", total=total)
    assert sorted(os.listdir("board/CartPole-v1")) == ["flat_seed3_1", "vmoc_seed3_1"]


def test_a_sweep_compares_a_record_without_running_its_python_tags():
    sweep()
    record = RUN / "CartPole-v1/config.yml"
    record.write_text(record.read_text().replace("- 0.9", "- !!python/object/apply:os.mkdir [made]"))
    with pytest.raises(SystemExit, match=r"gamma in my\.yml was object/apply:os\.mkdir"):
        sweep(options="--dry-run")
    assert not Path("made").exists()


def test_a_block_with_a_class_and_a_tuple_is_the_same_block_when_it_comes_again(capsys):
    block = "dict(policy='MlpPolicy', n_timesteps=8, train_freq=(4, 'step'), policy_kwargs=dict(activation_fn=nn.Tanh))"
    again = "sweep --algo vmoc --env CartPole-v1 -conf my.py --eval-freq -1"
    Path("my.py").write_text(f"from torch import nn\nhyperparams = dict(default={block})")
    command(again)
    command(f"{again} --dry-run")
    assert "seed 0: finished: vmoc" in capsys.readouterr().out
    Path("my.py").write_text(Path("my.py").read_text().replace("Tanh", "ELU"))
    with pytest.raises(SystemExit, match=r"policy_kwargs in my\.py was .*Tanh.* and is .*ELU"):
        command(again)
