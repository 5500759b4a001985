"""The Python examples in the README and the manual run, with their training cut short after a few updates."""

import re
import runpy
from functools import partial, partialmethod

import gymnasium as gym
import pytest

from helpers import ROOT
from sb3_options.common.off_policy import ReplayAlgorithm
from sb3_options.common.on_policy import RolloutAlgorithm

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def learn_briefly(model, learn, _, *args, **kwargs):
    """Episodes of 20 steps, a warm-up of two of them, and then some updates, which have to move the weights."""
    name = "learning_starts" if isinstance(model, ReplayAlgorithm) else "n_steps"
    setattr(model, name, min(getattr(model, name), 40))
    before, updates = model.policy.parameters_to_vector(), model._n_updates
    learn(model, 56 * model.n_envs, *args, **kwargs)
    assert model._n_updates >= updates + 4 and (model.policy.parameters_to_vector() != before).any()
    return model


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    text, names = page.read_text(), {}
    for base in (ReplayAlgorithm, RolloutAlgorithm):
        monkeypatch.setattr(base, "learn", partialmethod(learn_briefly, base.learn))
    monkeypatch.setattr(gym, "make", partial(gym.make, max_episode_steps=20))
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(example, page.name, "exec"), names)
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(("index", "metric"), [(0, "action_gap"), (1, "inverse_loss")])
def test_each_extension_is_one_short_file_that_trains_and_loads(index, metric, tmp_path, monkeypatch):
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL)[index]
    (tmp_path / "example.py").write_text(example.replace("20_000", "200"))
    monkeypatch.chdir(tmp_path)
    model = runpy.run_path("example.py", run_name="__main__")["model"]
    model.set_env(gym.make(["CartPole-v1", "Pendulum-v1"][index]))
    # A dump of the logs in the last steps would clear the metric.
    assert model._n_updates == 25 and model.learn(108, log_interval=None).logger.name_to_value[f"train/{metric}"] > 0
    assert len(example.splitlines()) < 60
