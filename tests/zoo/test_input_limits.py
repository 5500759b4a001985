"""Limits on YAML files, suites and the zoo's keys, and how a suite is read."""

import re
from pathlib import Path

import pytest

from zoo_plugin import cli, lenient_yaml


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def levels(count, template):
    """Anchors of which each is made of the one before."""
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {template.replace('*', f'*a{n}')}\n" for n in range(count))


TOO_MUCH = {
    "aliases": (levels(10, "[*, *, *, *, *, *, *, *, *]"), "20,000 entries"),
    "a long list, whose faulty end is never reached": ("a: [" + "1, " * 20_001 + "}", "20,000 entries"),
    "merges": (levels(30, "{<<: [*, *]}"), "20,000 entries"),
    "aliases of a long text": (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 300}]", "2,000,000 characters"),
    "nested lists": ("a: " + "[" * 2000 + "]" * 2000, "50 levels"),
    "nested through aliases": (levels(60, "[*]"), "50 levels"),
    "endless": ("a: &a [*a]", "inside its own anchor"),
    "long": ("#" * 500_001, "500,000 bytes"),
}


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_yaml_past_a_limit_is_refused(kind):
    contents, message = TOO_MUCH[kind]
    Path("big.yml").write_text(contents)
    with pytest.raises(SystemExit, match=f"big.yml: .*{message}"):
        cli.main(["sweep", "--suite", "big.yml"])


def test_yaml_at_the_limit_of_depth_is_read():
    Path("deep.yml").write_text("[" * 50 + "]" * 50)
    assert repr(lenient_yaml.load("deep.yml")) == "[" * 50 + "]" * 50


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("n_envs: 1e9", "n_envs=.*at most 16,384"),
        ("frame_stack: 1025", "frame_stack=.*at most 1,024"),
        ("n_timesteps: 1e13", "n_timesteps=.*at most 1,000,000,000,000"),
        (f"n_envs: {'9' * 400}", "n_envs=inf"),
        ("env_kwargs: &a {a: *a}", "inside its own anchor"),
    ],
    ids=["n_envs", "frame_stack", "n_timesteps", "400 digits", "endless"],
)
def test_a_zoo_key_past_its_limit_is_refused(line, message, zoo):
    Path("big.yml").write_text(f"default:\n  policy: MlpPolicy\n  {line}\n")
    with pytest.raises(SystemExit, match=f"big.yml: .*{message}"):
        zoo("train", "--algo svqn -conf big.yml -n 10")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--algo sac --env Pendulum-v1 --seeds 1e9", "1,000,000,000 runs, and a sweep takes 100,000. Lower --seeds"),
        ("--algo sac td3 --env Pendulum-v1 --seeds 50001", "100,002 runs"),
        ("--algo sac --env Pendulum-v1 --trials 5 --jobs 1e30", "Lower --jobs"),
        ("--algo sac --env Pendulum-v1 --seeds 2 --first-seed 4294967295", "4,294,967,296.*Lower --first-seed"),
        ("--suite control --algo vmoc-paper --env Hopper-v5 --seeds 1e9", "none of those"),
    ],
)
def test_too_many_runs_are_refused_before_any_is_made(options, message):
    with pytest.raises(SystemExit, match=message):
        cli.main(["sweep", *options.split()])
    assert not Path("logs").exists()


SUITE = "mine:\n  variants:\n    sac: sac\n  envs: [Pendulum-v1]\n  seeds: 1\n  arguments: -n 10\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds: 1", "seeds: 1e9", "seeds=.*at most 100,000"),
        ("variants", "Variants", "Did you mean 'variants'"),
        ("[Pendulum-v1]", "[]", "envs=.*a list of ids"),
        ("-n 10", "[-n, 10]", "arguments=.*one text"),
        ("sac: sac", "sac: sac -params 'gamma:1", "Check its quotes"),
    ],
)
def test_a_mistake_in_a_suite_is_named_with_its_group(old, new, message):
    Path("suite.yml").write_text(SUITE.replace(old, new))
    with pytest.raises(SystemExit, match=f"suite.yml: In the group 'mine': .*{message}"):
        cli.main(["sweep", "--suite", "suite.yml", "--dry-run"])


def test_a_suite_s_variants_keep_the_names_that_were_typed(capsys):
    names = ["None", "none", "on", "yes", "1e-3", "0.10", "010"]
    Path("suite.yml").write_text(SUITE.replace("    sac: sac\n", "".join(f"    {name}: sac\n" for name in names)))
    cli.main(["sweep", "--suite", "suite.yml", "--dry-run"])
    assert re.findall(r"(\S+) on Pendulum-v1", capsys.readouterr().out) == names
