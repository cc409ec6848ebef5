"""Noticing an edit to a user's model or attack, by its code and the settings that it reads."""

import dis
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType

from torch import nn

from .identity import INERT

_SETTINGS = int, float, str, bytes, type(None)
_INSTALLED = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()


def code_digest(model_or_attack: object) -> str:
    """A digest of the user's functions and classes that are within reach of a model or an attack.

    It covers their bytecode, so comments and layout do not count. It covers the numbers and strings
    in their attributes, defaults, closures and upper-case globals, but not those that the code
    itself reassigns, such as a count of calls, nor those in lists and dicts. Installed packages are
    known by name alone.
    """
    contents, pending = hashlib.sha256(), [model_or_attack]
    seen: dict[int, object] = {}  # Holding each value keeps its id from being reused.
    while pending:
        value = pending.pop()
        if isinstance(value, _SETTINGS):
            contents.update(f"{value!r},".encode())
        elif isinstance(value, tuple):
            pending += value
        elif id(value) not in seen:
            seen[id(value)] = value
            pending += _parts(value)
    return contents.hexdigest()[:16]


def _parts(value: object) -> Iterator[object]:
    if isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, value.co_consts)
    elif isinstance(value, partial):
        yield from (value.func, value.args, *value.keywords.items())
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, FunctionType):
        yield from _parts_of_function(value)
    elif isinstance(value, type):
        for base in filter(_is_users, value.__mro__):
            yield from _attributes(base, value)
    elif _is_users(type(value)) and not isinstance(value, list | dict):  # which may be logs
        yield from (type(value), *_attributes(value, type(value)))
    if isinstance(value, nn.Module):
        yield from value.children()
        yield from (*value._forward_pre_hooks.values(), *value._forward_hooks.values())
        yield from (held for held in vars(value).values() if callable(held))


def _parts_of_function(function: FunctionType) -> Iterator[object]:
    yield getattr(function, "__wrapped__", None)
    if not _is_users(function):
        yield function.__qualname__
        return
    code, reassigned = function.__code__, _reassigned([function])
    yield from (code, function.__defaults__, *(function.__kwdefaults__ or {}).items())
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in reassigned:
            with suppress(ValueError):  # The variable has no value yet.
                yield cell.cell_contents
    for name in _names(code, "LOAD_GLOBAL"):
        held = function.__globals__.get(name)
        if name not in reassigned and (name.isupper() or isinstance(held, FunctionType | type)):
            yield held


def _attributes(owner: object, kind: type) -> list[tuple[str, object]]:
    """Those of an instance or a base of `kind` that none of its methods changes later."""
    methods = [
        inspect.unwrap(method)
        for base in filter(_is_users, kind.__mro__)
        for name, method in vars(base).items()
        if isinstance(method, FunctionType) and name != "__init__"
    ]
    changing = INERT | _reassigned(m for m in methods if isinstance(m, FunctionType))
    return [
        (name, held)
        for name, held in getattr(owner, "__dict__", {}).items()
        if name not in changing and (callable(held) or not name.startswith("__"))
    ]


def _reassigned(functions: Iterable[FunctionType]) -> set[str]:
    stores = "STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL"
    return {name for function in functions for name in _names(function.__code__, *stores)}


def _names(code: CodeType, *operations: str) -> Iterator[str]:
    """The names on which `code`, or a function within it, does these operations."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant, *operations)


def _is_users(definition: type | FunctionType) -> bool:
    """Whether it comes from a script, a notebook or a file that is not installed."""
    module = str(definition.__module__)
    if module.partition(".")[0] in {"fovtransforms", *sys.stdlib_module_names}:
        return False
    return not str(getattr(sys.modules.get(module), "__file__", "")).startswith(_INSTALLED)
