"""Every exported name is in the API reference, with a docstring that covers its arguments."""

import inspect
import re
import runpy
from functools import cache
from importlib import import_module

import griffe
import pytest
from manual import pages
from manual.pages import ROOT
from torch import nn

MODULES = runpy.run_path(str(ROOT / "docs/site/pages.py"))["reference_modules"]()
ARGUMENT_SECTIONS = "parameters", "other parameters", "attributes"


@cache
def package():
    """As the site reads it."""
    habits = griffe.load_extensions(str(ROOT / "docs/site/docstrings.py"))
    return griffe.load(
        "fovtransforms", search_paths=[ROOT], extensions=habits, allow_inspection=False
    )


def documented(module):
    """The members that the module's page shows."""
    source = package()[module.removeprefix("fovtransforms.")]
    return [member for member in source.members.values() if is_exported(member)]


def is_exported(member):
    return member.is_public and not member.name.startswith("_") and not member.is_module


def entries(member, kinds):
    sections = member.docstring.parse("google", warnings=False)
    listed = (entry.name for s in sections if s.kind.value in kinds for entry in s.value)
    return set(re.findall(r"\w+", " ".join(listed)))


def arguments(member):
    if member.is_attribute:
        return set()
    if member.is_function or "__init__" in member.all_members:
        return {parameter.name for parameter in member.parameters} - {"self", "cls"}
    is_tuple = any(str(base) == "NamedTuple" for base in member.bases)
    return set(member.attributes) - properties(member) if is_tuple else set()


def properties(cls):
    return {name for name, member in cls.attributes.items() if "property" in member.labels}


def faults_of(member, name):
    if not member.docstring:
        yield f"{name} has no docstring"
        return
    if member.is_attribute:
        return
    covered = entries(member, ARGUMENT_SECTIONS)
    if member.is_function and member.parent.is_class:  # A method may name them in its text.
        covered |= set(re.findall(r"`\**(\w+)`", member.docstring.value))
    if missing := arguments(member) - covered:
        yield f"{name} does not document {', '.join(sorted(missing))}"
    takes_more = any(p.kind.value == "variadic keyword" for p in getattr(member, "parameters", ()))
    if (unknown := entries(member, ["parameters"]) - arguments(member)) and not takes_more:
        yield f"{name} does not take {', '.join(sorted(unknown))}"


def needs_docstring(cls, method):
    """An override is described by its base, except where that is `nn.Module.forward`."""
    _, *overridden = (base for base in inspect.getmro(cls) if method in vars(base))
    return not overridden or (overridden == [nn.Module] and method == "forward")


def faults_in(module):
    for member in documented(module):
        yield from faults_of(member, member.name)
        if not member.is_class:
            continue
        cls = getattr(import_module(module), member.name)
        for name, part in member.members.items():
            is_method = part.is_function or name in properties(member)
            if name.startswith("_") or not is_method:
                continue
            if part.docstring or needs_docstring(cls, name):
                yield from faults_of(part, f"{member.name}.{name}")


@pytest.mark.parametrize("module", MODULES)
def test_exported_names_are_documented(module):
    assert documented(module)
    faults = list(faults_in(module))
    assert not faults, "\n".join(faults)


def test_every_exported_name_has_a_page():
    shown = {member.canonical_path for module in MODULES for member in documented(module)}
    for path in ROOT.glob("fovtransforms/**/__init__.py"):
        name = ".".join(path.parent.relative_to(ROOT).parts)
        module = package().modules_collection[name]
        if module.exports and name != "fovtransforms.cli":  # whose `main` is the command
            exported = {m.canonical_path for m in module.members.values() if is_exported(m)}
            assert exported <= shown, name


def test_methods_of_a_base_that_is_not_exported_are_shown():
    assert package()["LogPolar"].members["points_to_image"].docstring


def test_the_overview_lists_the_same_modules():
    spans = pages.code_spans("docs/reference.md")
    assert [span for span in spans if span.startswith("fovtransforms.")] == MODULES
