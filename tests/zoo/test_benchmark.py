"""``sb3-options benchmark`` when a run cannot be scored. test_sweep.py has the case in which all can."""

from pathlib import Path

import pytest

from zoo_plugin import cli


def test_a_run_that_ends_no_episode_is_named_and_an_earlier_table_is_kept(zoo):
    zoo("train", "--algo a2c --env Pendulum-v1 -n 5 --eval-freq -1 --seed 0 -params n_envs:1")
    Path("benchmark.md").write_text("earlier")
    with pytest.raises(SystemExit, match=r"Pendulum-v1_1 ended no episode in 199 steps\. Raise -n"):
        cli.main(["benchmark", "-n", "199"])
    assert Path("benchmark.md").read_text() == "earlier"
