"""The Python examples in the README and the manual run, with their training cut short."""

import re
from pathlib import Path

import pytest

from sb3_options.common.algorithm import StatefulAlgorithm

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    learn, text, names = StatefulAlgorithm.learn, page.read_text(), {}
    monkeypatch.setattr(StatefulAlgorithm, "learn", lambda model, _, *args, **kwargs: learn(model, 20, *args, **kwargs))
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(example, page.name, "exec"), names)
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
