"""``sb3-options report`` on files with known numbers."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from pytest import approx

from zoo_plugin import cli
from zoo_plugin.report.curves import read_curves
from zoo_plugin.report.figures import learning_curves


def write_run(root, algo, number, final, config="gamma: 0.99", finished=True):
    """A run of the zoo's: 200 steps in 20 seconds, evaluated twice."""
    folder = root / algo / f"Task-v0_{number}"
    (folder / "Task-v0").mkdir(parents=True)
    (folder / "Task-v0/args.yml").write_text(yaml.dump({"algo": algo, "env": "Task-v0", "seed": number}))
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
    # A resample's IQM is its lowest value, or its highest, 5% of the time each.
    assert table.loc["vmoc", ["iqm_low", "iqm_high"]].tolist() == [10, 100]
    assert (
        "| Task-v0 | sac | 4 | 200 | 20 | 2.5 ± 1.29 | 2.5 | 1 to 4 | 0.029 against vmoc |"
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
