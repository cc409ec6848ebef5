"""Telling a user's code from installed code, and an object's settings from its running state."""

import dis
import inspect
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType

_INSTALLED = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
_ENTRY_POINTS = "__call__", "forward", "train"
_LOADS = "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"


def is_users(definition: type | FunctionType) -> bool:
    """Whether it comes from a script, a notebook or a file that is not installed."""
    module = str(definition.__module__)
    if module.partition(".")[0] in {"fovtransforms", *sys.stdlib_module_names}:
        return False
    return not str(getattr(sys.modules.get(module), "__file__", "")).startswith(_INSTALLED)


def steady_attributes(owner: object) -> dict[str, object]:
    """The attributes of an object or a class, less those that running it reassigns.

    So a count of calls is left out, but not a threshold that has a setter.
    """
    kind = owner if isinstance(owner, type) else type(owner)
    methods = _running_methods(kind) if is_users(kind) else ()
    changing = {name for method in methods for name in names_in(method.__code__, "STORE_ATTR")}
    attributes = getattr(owner, "__dict__", {})
    if owner is not kind:
        changing |= {n for n in attributes if isinstance(getattr(kind, n, None), cached_property)}
    return {name: held for name, held in attributes.items() if name not in changing}


def names_in(code: CodeType, *operations: str) -> Iterator[str]:
    """The names on which `code`, or a function within it, does these operations."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant, *operations)


def _running_methods(kind: type) -> Iterator[FunctionType]:
    """The methods and properties that calling an instance may reach; all, if it is not callable."""
    by_name = defaultdict(list)
    for base in kind.__mro__:
        for name, held in vars(base).items():
            function = held.fget if isinstance(held, property) else held
            if isinstance(function, FunctionType) and name != "__init__":
                by_name[name].append(inspect.unwrap(function))
    pending = list(_ENTRY_POINTS if "__call__" in by_name else by_name)
    while pending:
        for method in by_name.pop(pending.pop(), ()):
            if isinstance(method, FunctionType):
                yield method
                pending += names_in(method.__code__, *_LOADS)
