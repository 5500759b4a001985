"""The rules of CONTRIBUTING.md that a program can check."""

import ast
from graphlib import TopologicalSorter

import pytest

import sb3_options
from helpers import BOTH, ON_POLICY, ROOT


def modules(package):
    paths = sorted((ROOT / package).rglob("*.py"))
    names = (".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in paths)
    return {name: ast.parse(path.read_text()) for name, path in zip(names, paths, strict=True)}


def imports(tree, known):
    """Wherever they stand, so those for types count too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (name if (name := f"{node.module}.{alias.name}") in known else node.module for alias in node.names)


@pytest.mark.parametrize("depth", [2, 9], ids=["packages", "modules"])
def test_imports_have_no_cycle(depth):
    trees, order = modules("sb3_options"), TopologicalSorter()
    for name, tree in trees.items():
        own, *others = (tuple(one.split(".")[:depth]) for one in [name, *imports(tree, trees)])
        order.add(own, *(other for other in others if other != own))
    assert ("sb3_options", "learner", "sac")[:depth] in order.static_order()


@pytest.mark.parametrize("algorithm", [*BOTH, *ON_POLICY, sb3_options.DRQN, sb3_options.RecurrentSAC])
def test_at_most_three_classes_stand_between_an_algorithm_and_sb3_s(algorithm):
    assert sum(base.__module__.startswith("sb3_options.") for base in algorithm.__mro__[1:]) <= 3


def test_no_test_imports_another():
    imported = {name for tree in modules("tests").values() for name in imports(tree, ())}
    assert "helpers" in imported and not [name for name in imported if name.rpartition(".")[2].startswith("test_")]
