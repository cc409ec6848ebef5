"""How every script reads its command line and reports an error."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

from .distributed import TrainingError


def make_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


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
