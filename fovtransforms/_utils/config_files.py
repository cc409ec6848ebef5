"""Reading a command's flags from a YAML file."""

import argparse
import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .extras import require

_LARGEST = 1 << 20  # bytes
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Data from a command or a Python module, and a model that is MODULE:FUNCTION=FILE.
_NAMES_CODE = re.compile(r"(^|::)\s*(pipe|python):|(^|\+)[^/=]*:[^/=]*=")


def flags_in(path: Path, parser: argparse.ArgumentParser, typed: Sequence[str]) -> list[str]:
    """Return the file's `name: value` lines as flags of `parser`, less those that were `typed`.

    Values stay text, so the parser reads `1e-3`, `8/255` and `010` as it would on the command line.

    Raises:
        ValueError: Naming the line that is wrong.
    """
    actions = {flag: action for action in parser._actions for flag in action.option_strings}
    del actions["--config"], actions["--help"]
    overridden = {actions[flag].dest for word in typed if (flag := word.split("=")[0]) in actions}
    words, seen = [], set()
    for line, name, value in _entries(path):
        flag = "--" + name.lower().replace("_", "-").removeprefix("--")
        action = actions.get(flag) or actions.get(_opposite(flag))
        try:
            if action is None:
                close = difflib.get_close_matches(flag, actions, 1)
                raise ValueError("is not a flag" + "".join(f". Did you mean {c}?" for c in close))
            if action in seen:
                raise ValueError("is given twice")
            seen.add(action)
            if action.dest not in overridden:
                words += _words(flag, value, action)
        except ValueError as error:
            raise ValueError(f"line {line}: {name} {error}") from None
    return words


def _opposite(flag: str) -> str:
    return f"--{flag[5:]}" if flag.startswith("--no-") else f"--no-{flag[2:]}"


def _words(flag: str, value: str | list[str], action: argparse.Action) -> list[str]:
    if value in ("", []):
        raise ValueError("has no value")
    values = [value] if isinstance(value, str) else value
    if str(action.metavar).startswith("MODULE") or any(map(_NAMES_CODE.search, values)):
        raise ValueError(
            "would run code, which a file may not ask for. Type it on the command line"
        )
    if action.nargs == "?" and action.const is True and str(value).lower() in _SWITCHES:
        return [flag] if _SWITCHES[str(value).lower()] else []
    if action.nargs == 0:
        if (on := _SWITCHES.get(str(value).lower())) is None:
            raise ValueError(f"must be true or false, not {value!r}")
        meant = flag if on else _opposite(flag)
        return [meant] if meant in action.option_strings else []
    if flag not in action.option_strings:
        raise ValueError("is not a flag")
    values = [str(Path(v).expanduser()) if v.startswith("~/") else v for v in values]  # as a shell
    if action.nargs not in (None, "?"):
        return [flag, *values]
    if len(values) > 1 and not isinstance(action, argparse._AppendAction):
        raise ValueError(f"takes one value, not {len(values)}")
    return [f"{flag}={value}" for value in values]


def _entries(path: Path) -> list[tuple[int, str, str | list[str]]]:
    """Each setting's line, name and value. The file is only parsed: none of its tags is built."""
    yaml = require("yaml", "train")

    def text(node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise ValueError(f"line {node.start_mark.line + 1}: settings cannot be nested")
        return node.value

    def value(node: Any) -> str | list[str]:
        return list(map(text, node.value)) if isinstance(node, yaml.SequenceNode) else text(node)

    with path.open("rb") as file:
        contents = file.read(_LARGEST + 1)
    if len(contents) > _LARGEST:
        raise ValueError("a file of flags may have up to 1 MB")
    try:
        root = yaml.compose(contents, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"not YAML in UTF-8 or UTF-16: {error}") from None
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("expected lines such as `epochs: 10`")
    return [(key.start_mark.line + 1, text(key), value(node)) for key, node in root.value]
