"""Noticing an edit to a user's model or attack, by its code and the settings that it reads."""

import dis
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType

import numpy as np
from torch import Tensor, nn

from ..._utils.introspection import is_users, names_in, steady_attributes
from .identity import INERT

_SETTINGS = int, float, str, bytes, type(None), np.generic


def code_digest(model_or_attack: object, enter_modules: bool = True) -> str:
    """A digest of the user's functions and classes that are within reach of a model or an attack.

    It covers their bytecode, so comments and docstrings do not count. It covers the numbers and
    strings in their attributes, defaults, closures and upper-case globals, but not those that the
    code reassigns as it runs, such as a count of calls, nor those in lists, dicts and tensors.
    Installed packages are known by name alone.

    Without `enter_modules` it passes over the modules that it finds. An attack may hold its model,
    and is still the same attack when it holds another.
    """
    contents, pending = hashlib.sha256(), [model_or_attack]
    itself = getattr(model_or_attack, "__self__", model_or_attack)
    seen: dict[int, object] = {}  # Holding each value keeps its id from being reused.
    while pending:
        value = pending.pop()
        if isinstance(value, _SETTINGS):
            contents.update(f"{value!r},".encode())
        elif isinstance(value, tuple):
            pending += value
        elif isinstance(value, frozenset):  # as in `name in {"a", "b"}`
            pending += sorted((item for item in value if isinstance(item, _SETTINGS)), key=repr)
        elif isinstance(value, nn.Module) and not (enter_modules or value is itself):
            continue
        elif id(value) not in seen:
            seen[id(value)] = value
            pending += _parts(value)
    return contents.hexdigest()[:16]


def _parts(value: object) -> Iterator[object]:
    if isinstance(value, CodeType):
        yield from (*_instructions(value), value.co_names)
    elif isinstance(value, partial):
        yield from (value.func, value.args, *value.keywords.items())
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, cached_property):
        yield value.func
    elif isinstance(value, FunctionType):
        yield from _parts_of_function(value)
    elif isinstance(value, type):
        for base in filter(is_users, value.__mro__):
            yield from _attributes(base)
    elif is_users(type(value)) and not isinstance(value, list | dict):  # which may be logs
        yield from (type(value), *_attributes(value))
    if isinstance(value, nn.Module):
        yield from value.children()
        yield from (*value._forward_pre_hooks.values(), *value._forward_hooks.values())
        yield from (held for held in vars(value).values() if callable(held))


def _parts_of_function(function: FunctionType) -> Iterator[object]:
    yield getattr(function, "__wrapped__", None)
    if not is_users(function):
        yield function.__qualname__
        return
    code = function.__code__
    changing = set(names_in(code, "STORE_DEREF", "STORE_GLOBAL"))
    yield from (code, function.__defaults__, *(function.__kwdefaults__ or {}).items())
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in changing:
            with suppress(ValueError):  # The variable has no value yet.
                yield cell.cell_contents
    for name in names_in(code, "LOAD_GLOBAL"):
        held = function.__globals__.get(name)
        if name not in changing and (name.isupper() or isinstance(held, FunctionType | type)):
            yield held


def _instructions(code: CodeType) -> Iterator[tuple[int, object]]:
    """Each with its constant in place, so that a docstring, which none loads, does not count."""
    for step in dis.get_instructions(code):
        if step.arg is not None and step.opcode in dis.hasconst:
            yield step.opcode, code.co_consts[step.arg]
        else:
            yield step.opcode, step.arg


def _attributes(owner: object) -> Iterator[tuple[str, object]]:
    for name, held in steady_attributes(owner).items():
        is_cache = held is None or isinstance(held, Tensor)  # which a hook may fill
        is_pythons = name.startswith("__") and not callable(held)
        if not (is_cache or is_pythons or name in INERT):
            yield name, held
