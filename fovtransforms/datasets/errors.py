"""How bad data is reported."""

from collections.abc import Iterator
from contextlib import contextmanager


class DataError(ValueError):
    """Data on disk is missing, damaged or ambiguous. The message names the file."""


class UnlabelledError(DataError):
    """There are images but no labels, as in the test part of a competition."""


@contextmanager
def reading(where: object) -> Iterator[None]:
    """Name the file behind whatever a parser raises: damaged input can trip it in any way."""
    try:
        yield
    except (DataError, ImportError):
        raise
    except Exception as error:
        raise DataError(f"Cannot read {where}: {error}") from error
