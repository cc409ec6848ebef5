"""Imports run one way, as docs/architecture.md says. Those inside functions count too."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A part may import itself and the parts on earlier lines, but not those beside it.
LAYERS = """
    _utils
    core
    functional
    io eyetracking
    transforms
    __init__
    datasets demo
    models
    attacks
    evaluation training
    experiments
    cli
    __main__
"""
LEVELS = {part: level for level, line in enumerate(LAYERS.split("\n")) for part in line.split()}
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in ROOT.glob("fovtransforms/**/*.py")
}


def imported_names(file):
    package = ".".join(file.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else module for name in names)


def part_of(module):
    return f"{module}.__init__".split(".")[1]


@pytest.fixture(scope="module")
def imports():
    return {module: {*imported_names(file)} & FILES.keys() for module, file in FILES.items()}


def test_every_part_has_a_layer():
    assert set(map(part_of, FILES)) == set(LEVELS)


def test_parts_import_only_from_lower_layers(imports):
    backwards = [
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others
        if part_of(other) != part_of(module) and LEVELS[part_of(other)] >= LEVELS[part_of(module)]
    ]
    assert not backwards


def test_no_modules_import_each_other_in_a_circle(imports):
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(FILES)
