"""``sb3-options report`` on files with known numbers."""

import json
import os
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings, strategies
from PIL import Image
from pytest import approx

from helpers import VERSION_1
from zoo_plugin import cli
from zoo_plugin.config import read_record
from zoo_plugin.report.curves import read_curves
from zoo_plugin.report.figures import learning_curves
from zoo_plugin.report.interval import FEWEST_RUNS, interquartile_mean, interval
from zoo_plugin.report.log_folder import FinishedRun, finished_runs
from zoo_plugin.report.table import markdown, summarise
from zoo_plugin.report.text import to_csv


def write_run(root, algo, number, final, config="gamma: 0.99", finished=True):
    """A run of the zoo's: 200 steps in 20 seconds, evaluated twice."""
    folder = root / algo / f"Task-v0_{number}"
    (folder / "Task-v0").mkdir(parents=True)
    (folder / "Task-v0/args.yml").write_text(yaml.dump(OrderedDict(algo=algo, env="Task-v0", seed=number)))
    (folder / "Task-v0/config.yml").write_text(config)
    np.savez(folder / "evaluations.npz", timesteps=[100, 200], results=[[0, 0], [final - 1, final + 1]])
    write_monitor(folder / "0.monitor.csv", [(100, 10), (100, 20)])
    if finished:
        (folder / "Task-v0.zip").touch()
    return folder


def write_monitor(path, episodes):
    path.write_text(f"#{json.dumps({'t_start': 0})}\nr,l,t\n" + "".join(f"0,{length},{time}\n" for length, time in episodes))


def test_the_table_holds_the_statistics_of_final_returns(tmp_path, capsys):
    for number, (ours, theirs) in enumerate(zip([10, 20, 30, 100], [1, 2, 3, 4], strict=True), 1):
        write_run(tmp_path, "vmoc", number, ours)
        write_run(tmp_path, "sac", number, theirs)
    write_run(tmp_path, "sac", 5, 1e6, finished=False)
    write_run(tmp_path, "sac", 10, -7, config="gamma: 0.5")
    cli.main(["report", "-f", str(tmp_path), "-o", str(tmp_path / "out")])
    table = pd.read_csv(tmp_path / "out/table.csv").set_index("name")
    assert (
        table.index.tolist() == ["vmoc", "sac", "sac (2)"] and "Task-v0_5, which has not finished" in capsys.readouterr().err
    )
    assert table.loc["vmoc", ["runs", "steps", "seconds", "mean", "iqm"]].tolist() == [4, 200, 20, 40, 25]
    # Of the 70 ways to split eight ranks in two, two are this one-sided.
    assert table.loc["sac", "p"] == approx(2 / 70) and np.isnan(table.loc["vmoc", "p"])
    assert table.loc["vmoc", ["min", "max"]].tolist() == [10, 100] and table[["iqm_low", "iqm_high"]].isna().all(axis=None)
    assert " ".join(table.columns).startswith("env runs steps seconds mean std iqm iqm_low iqm_high against p")
    assert (
        "| Task-v0 | sac | 4 | 200 | 20 | 2.5 ± 1.29 | 1 to 4 | 2.5 | 0.029 against vmoc |"
        in (tmp_path / "out/table.md").read_text()
    )
    assert all(len(Image.open(tmp_path / f"out/{name}.png").getcolors(10**6)) > 10 for name in ("steps", "seconds"))

    cli.main(["report", "-f", str(tmp_path / "out/curves.csv"), "-o", str(tmp_path / "again"), "--baseline", "sac"])
    again = pd.read_csv(tmp_path / "again/table.csv").set_index("name")
    assert again["mean"].equals(table["mean"]) and again.loc["vmoc", "p"] == approx(2 / 70)


def test_joined_curves_keep_runs_whose_folders_have_one_name(tmp_path):
    curves = read_curves(write_run(tmp_path, "vmoc", 1, 10).parent.parent)
    joined = pd.concat([curves, curves.assign(**{"seed": 2, "return": 30})])
    joined.to_csv(tmp_path / "joined.csv", index=False)
    cli.main(["report", "-f", str(tmp_path / "joined.csv"), "-o", str(tmp_path / "out")])
    assert pd.read_csv(tmp_path / "out/table.csv").loc[0, ["runs", "mean"]].tolist() == [2, 20]
    assert learning_curves(joined, "steps").axes[0].lines[0].get_label() == "vmoc, n=2"


def test_seconds_add_up_over_a_resumed_run_s_sittings(tmp_path):
    folder = write_run(tmp_path, "vmoc", 1, 0)
    write_monitor(folder / "from_step_0.0.monitor.csv", [(50, 5), (50, 10)])
    write_monitor(folder / "0.monitor.csv", [(50, 20)])
    assert read_curves(tmp_path)["seconds"].tolist() == [10, 40]


@pytest.mark.parametrize(("source", "message"), [("empty", "holds no finished run"), ("other.csv", "not a report's curves")])
def test_a_source_without_curves_is_refused(source, message, tmp_path):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(SystemExit, match=message):
        cli.main(["report", "-f", str(tmp_path / source), "-o", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["evaluations.npz", "Task-v0/args.yml", "0.monitor.csv"])
def test_a_run_with_an_empty_or_cut_file_is_named_and_left_out(name, tmp_path, capsys):
    write_run(tmp_path, "vmoc", 1, 10)
    file = write_run(tmp_path, "vmoc", 12, 99) / name
    whole = file.read_bytes()
    for size in (0, 1, len(whole) // 2, len(whole) - 2, len(whole) - 5):
        file.write_bytes(whole[:size])
        assert read_curves(tmp_path)[["name", "seed"]].values.tolist() == [["vmoc", 1]] * 2
        assert f"Task-v0_12, whose {file.name} cannot be read" in capsys.readouterr().err


def test_a_run_without_its_records_or_with_a_nan_return_is_named_and_left_out(tmp_path, capsys):
    (write_run(tmp_path, "vmoc", 1, 10) / "Task-v0/args.yml").unlink()
    write_run(tmp_path, "vmoc", 2, 10, config="")
    write_run(tmp_path, "vmoc", 3, np.nan)
    write_run(tmp_path, "vmoc", 4, 10)
    assert read_curves(tmp_path)[["name", "seed"]].values.tolist() == [["vmoc", 4]] * 2
    notes = capsys.readouterr().err
    assert all(note in notes for note in ("_1, whose args.yml", "_2, whose config.yml", "_3, whose evaluations.npz"))


def test_success_rates_are_shown_where_the_evaluations_hold_them(tmp_path):
    write_run(tmp_path, "sac", 1, 0)
    for number, last in ((1, [True, False]), (2, [True, True])):
        file = write_run(tmp_path, "vmoc", number, 10) / "evaluations.npz"
        np.savez(file, timesteps=[100, 200], results=[[0, 0], [9, 9]], successes=[[False, False], last])
    cli.main(["report", "-f", str(tmp_path), "-o", str(tmp_path / "out")])
    assert "| 75% |" in (tmp_path / "out/table.md").read_text() and (tmp_path / "out/success.png").exists()
    again = summarise(read_curves(tmp_path / "out/curves.csv"), None)
    assert again["success"].tolist() == approx([0.75, np.nan], nan_ok=True)


CURVES = "name,env,seed,run,steps,seconds,return,version\nsac,Task-v0,0,sac/Task-v0_1,100,1.5,7.25,1\n"


def test_a_report_never_overwrites_its_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("report").mkdir()
    own = CURVES.replace("version\n", "version,note\n").replace(",1\n", ",1,mine\n")
    Path("report/curves.csv").write_text(own)
    cli.main(["report", "-f", str(tmp_path / "report/curves.csv")])
    assert Path("report/curves.csv").read_text() == own and pd.read_csv("report/table.csv")["mean"].tolist() == [7.25]
    Path("report/table.csv").write_text(own)
    with pytest.raises(SystemExit, match="would overwrite its input"):
        cli.main(["report", "-f", "report/table.csv"])
    assert Path("report/table.csv").read_text() == own


def test_a_full_disk_leaves_the_earlier_report_whole(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError("No space left on device")

    (tmp_path / "in.csv").write_text(CURVES)
    (tmp_path / "curves.csv").write_text("earlier")
    monkeypatch.setattr("os.fsync", no_space)
    with pytest.raises(SystemExit, match="No space"):
        cli.main(["report", "-f", str(tmp_path / "in.csv"), "-o", str(tmp_path)])
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"in.csv": CURVES, "curves.csv": "earlier"}


def curves_of(names, env="Task-v0"):
    columns = {"env": env, "seed": 0, "run": "run", "steps": 100, "seconds": 1.0, "return": -1.0, "version": 1}
    return pd.DataFrame({"name": names, **columns})


def test_names_stay_text_in_tables_and_figures():
    names = ["=1+1", "_x", "a$x_$", "a|b", "ppo_lstm"]
    curves = curves_of(names, env="$a_$")
    table = summarise(curves, "=1+1")
    assert r"| \$a\_\$ | a\|b | 1 | 100 | 1 | -1 | -1 | 1 against =1+1 |" in markdown(table)
    assert "| \\_x |" in markdown(table) and "| ppo_lstm |" in markdown(table)
    assert ",=" not in to_csv(table) and "\n'=1+1,$a_$,0,run,100,1.0,-1.0,1\n" in to_csv(curves)
    figure = learning_curves(curves, "steps")
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == [f"{name}, n=1" for name in names]


@settings(max_examples=30)
@given(
    strategies.text("'=+-@\",;a1é#", min_size=1, max_size=4) | strategies.sampled_from(["None", "NA", "nan", "007", "name"])
)
def test_any_name_comes_back_from_a_curves_file(tmp_path_factory, name):
    file = tmp_path_factory.getbasetemp() / "names.csv"
    file.write_text(to_csv(curves_of([name], env=name)), encoding="utf-8")
    assert read_curves(file)[["name", "env"]].values.tolist() == [[name, name]]


def test_the_first_release_s_functions_and_stored_table_still_work(tmp_path):
    folder = write_run(tmp_path, "sac", 1, 10)
    assert finished_runs(tmp_path) == [FinishedRun(folder, "sac", {"algo": "sac", "env": "Task-v0", "seed": 1})]
    assert interquartile_mean([[1, 2, 4, 100], [0, 1, 1, 9]], axis=1).tolist() == [3, 1]
    (tmp_path / "table.csv").write_text(
        "env,name,runs,steps,seconds,mean,std,iqm,iqm_low,iqm_high,against,p\nTask-v0,sac,2,200,20.0,2.0,1.414,2.0,1.0,3.0,,\n"
    )
    assert "| Task-v0 | sac | 2 | 200 | 20 | 2 ± 1.41 | 2 | 1 to 3 |\n" in markdown(pd.read_csv(tmp_path / "table.csv"))


def test_runs_that_end_at_different_steps_show_it():
    curves = curves_of(["sac", "sac"]).assign(seed=[0, 1], steps=[500, 2000])
    assert "| sac | 2 | 500 to 2,000 |" in markdown(summarise(curves, None))


@pytest.mark.parametrize(
    "draw",
    [
        lambda generator, size: generator.normal(size=size),
        lambda generator, size: generator.lognormal(size=size),
        lambda generator, size: np.minimum(generator.normal(size=size), -0.3),
        lambda generator, size: generator.normal(size=size) + 30 * (generator.random(size) > 0.35),
    ],
    ids=["normal", "skewed", "most at the best score", "a third fail"],
)
@pytest.mark.parametrize("runs", [FEWEST_RUNS, 20])
def test_the_interval_covers_the_true_iqm_95_times_in_100(draw, runs):
    generator = np.random.default_rng(0)
    truth = interquartile_mean(draw(generator, 200_000))
    low, high = np.array([interval(returns) for returns in draw(generator, (300, runs))]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.95


def test_the_interval_is_no_wider_than_it_needs_to_be_and_absent_for_few_runs():
    low, high = interval(np.random.default_rng(0).normal(size=1000))
    # The IQM of n standard normal values has a variance of 1.195 / n.
    assert high - low == approx(2 * 1.96 * np.sqrt(1.195 / 1000), rel=0.1)
    curves = curves_of(["ten"] * 10 + ["nine"] * 9).assign(seed=range(19))
    nine, ten = markdown(summarise(curves, None)).splitlines()[2:]
    assert ten.count("-1 to -1") == 2 and nine.count("-1 to -1") == 1


class MakesFolder:
    """Makes a folder if its record is ever built."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_report_runs_no_python_tag_and_still_tells_their_runs_apart(tmp_path):
    for number, name in enumerate(["a", "a", "b"], 1):
        records = write_run(tmp_path / "logs", "sac", number, 10) / "Task-v0"
        env_kwargs = {"size": (2, 3), "made": MakesFolder(tmp_path / name), "reward": lambda: 0}
        arguments = yaml.dump(OrderedDict(algo="sac", env="Task-v0", seed=number, env_kwargs=env_kwargs))
        (records / "args.yml").write_text(arguments + "  - - hyperparams\n    - !!python/module:this ''\n")
        (records / "config.yml").write_text(yaml.dump(OrderedDict(policy=MakesFolder(tmp_path / "policy"))))
    cli.main(["report", "-f", str(tmp_path / "logs"), "-o", str(tmp_path / "out")])
    assert sorted(os.listdir(tmp_path)) == ["logs", "out"] and "this" not in sys.modules
    assert pd.read_csv(tmp_path / "out/table.csv")[["name", "runs"]].values.tolist() == [["sac", 2], ["sac (2)", 1]]


@pytest.mark.parametrize(
    "file",
    sorted(VERSION_1.glob("sweep/*/*/*/*.yml")),
    ids=lambda file: f"{file.parts[-4]}-{file.stem}",
)
def test_stored_records_read_as_the_zoo_reads_them(file):
    record = read_record(file)
    assert record == yaml.unsafe_load(file.read_text()) and "n_timesteps" in record


@pytest.mark.parametrize("name", ["inspect", "export", "benchmark", "sweep"])
def test_a_command_that_runs_a_folder_s_code_says_so(name, capsys):
    with pytest.raises(SystemExit):
        cli.main([name, "--help"])
    assert "that you trust" in " ".join(capsys.readouterr().out.split())
