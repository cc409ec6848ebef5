"""How every script reads its command line and reports an error."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

from .config_files import flags_in
from .distributed import TrainingError


class _Parser(argparse.ArgumentParser):
    """A parser that also takes its flags from a file. The command line overrides the file."""

    def __init__(self, **details: Any) -> None:
        super().__init__(**details)
        self.add_argument("--config", metavar="FILE", help="a YAML file of flags, as `name: value`")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        typed = list(sys.argv[1:] if args is None else args)
        finder = argparse.ArgumentParser(self.prog, add_help=False)
        finder.add_argument("--config", action="append", default=[])
        files = finder.parse_known_args(typed)[0].config if self._subparsers is None else []
        if len(files) > 1:
            self.error("give one --config")
        if files:
            try:
                stored = flags_in(Path(files[0]).expanduser(), self, typed)
            except (OSError, ValueError, ImportError) as error:
                self.error(f"--config {files[0]}: {error}")
            # The flag in between ends any list, which would swallow a positional argument.
            typed = [*stored, f"--config={files[0]}", *typed]
        parsed, unknown = super().parse_known_args(typed, namespace)
        if vars(parsed).pop("config", None) and not files:
            self.error("--config goes after the name of the step")
        return parsed, unknown


def make_parser(description: str | None, prog: str | None = None) -> argparse.ArgumentParser:
    """Return a parser with `--config FILE`. `prog` names an installed command in its messages."""
    formatter = argparse.RawDescriptionHelpFormatter
    return _Parser(prog=prog, description=description, formatter_class=formatter)


def number(text: str) -> float:
    """Read a decimal or a fraction, such as 8/255."""
    try:
        return float(Fraction(text))
    except ZeroDivisionError as error:
        raise ValueError(text) from error


def new_path(text: str) -> Path:
    """Read the path of an output, which must not replace anything."""
    if Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} exists already")
    return Path(text)


def given_arguments(parser: argparse.ArgumentParser, argv: Sequence[str] | None = None) -> dict:
    """Parse the command line, and leave out the flags that were not given."""
    parsed = vars(parser.parse_args(argv))
    return {name: value for name, value in parsed.items() if value is not None}


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with a message, not a traceback, on what the user can put right."""
    try:
        yield
    except (TrainingError, ValueError, OSError, ImportError) as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
