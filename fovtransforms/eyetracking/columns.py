"""Chosen columns of a large table of text, as trackers and spreadsheets save it."""

import codecs
import csv
import gzip
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import count, islice
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

import numpy as np

from .recording import MAX_SAMPLES

_SEPARATORS = "\t", ";", ","
_TITLE_LINES = 100
_LONGEST_HEADER = 100_000
_LINES_AT_ONCE = 4096  # whose cells stay in the cache
_MISSING = "", ".", "-", "na", "n/a", "#n/a", "null", "none"
_GROUPED = re.compile(rb"-?[1-9]\d{0,2},\d{3}")
_GROUPED_BY_POINT = re.compile(rb"\d\.\d{3}")
_SIGNS = str.maketrans({"μ": "u", "°": " deg ", "%": " percent "})

Found = TypeVar("Found")


class Header(NamedTuple):
    cells: list[str]
    separator: str
    line: int  # from 1, or 0 if the file has no header

    @property
    def names(self) -> list[str]:
        return [plain_name(cell) for cell in self.cells]


class Labels(NamedTuple):
    """A column of text that seldom changes: each row's position among `values`."""

    codes: np.ndarray
    values: list[str]

    def among(self, *texts: str) -> np.ndarray:
        """Which rows have one of these lower-case texts."""
        return np.array([value.casefold() in texts for value in self.values], bool)[self.codes]


class Columns(NamedTuple):
    """What was read of a table. Columns go by their position among its plain `names`."""

    names: list[str]
    times: np.ndarray
    numbers: dict[int, np.ndarray]
    labels: dict[int, Labels]


def plain_name(name: str) -> str:
    """A column's name as lower-case words: "Time_Stamp [µs]" is "time stamp us"."""
    name = unicodedata.normalize("NFKC", name).casefold().translate(_SIGNS)
    return " ".join(re.findall(r"[^\W_]+", name))


def open_text(path: Path) -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:  # EyeLink's Data Viewer writes UTF-16.
        is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return opener(path, "rt", encoding="utf-16" if is_wide else "utf-8-sig", errors="replace")


def find_header(
    path: Path, recognise: Callable[[list[str]], Found | None], wanted: str
) -> tuple[Header, Found]:
    """The first line in whose plain names `recognise` finds something, and what that is.

    Raises:
        ValueError: Ending with `wanted`, if there is none.
    """
    widest: list[str] = []
    with open_text(path) as file, suppress(EOFError, csv.Error):
        for number in range(1, _TITLE_LINES + 1):
            line = file.readline(_LONGEST_HEADER)
            for separator in _SEPARATORS:
                header = Header(_split(line, separator), separator, number)
                if found := recognise(header.names):
                    return header, found
                widest = max(widest, header.cells, key=len) if number < 5 else widest
    listed = ", ".join(repr(cell[:30]) for cell in widest[:12]) or "none"
    raise ValueError(f"its columns ({listed}) do not include {wanted}")


def read_columns(
    path: Path,
    header: Header,
    time: int,
    numbers: Sequence[int] = (),
    flags: Sequence[int] = (),
    names: Sequence[int] = (),
) -> Columns:
    """The times, and other columns by position, of the rows that have a time.

    Times are int64 if all are whole. `numbers` are float64, with NaN for what is missing. `flags`
    and `names` are labels, of up to 16 and 128 bytes.
    """
    widths = dict.fromkeys(flags, "S16") | dict.fromkeys([time, *numbers], "S32")
    widths |= dict.fromkeys(names, "S128")
    labels = dict.fromkeys([*flags, *names])
    codes: dict[int, dict[str, int]] = {at: defaultdict(count().__next__) for at in labels}
    times, number_parts, label_parts = [], defaultdict(list), defaultdict(list)
    for rows in _read_rows(path, header, widths):
        if (timeless := _is_missing(_stripped(rows[str(time)]))).any():
            rows = rows[~timeless]
        times.append(_times(rows[str(time)], header.cells[time]))
        for at in numbers:
            number_parts[at].append(_numbers(rows[str(at)], header.cells[at]))
        for at in labels:
            label_parts[at].append(_encode(rows[str(at)], codes[at]))
        if len(times) * _LINES_AT_ONCE > MAX_SAMPLES:
            raise ValueError(f"it is over the limit of {MAX_SAMPLES:,} rows")
    if not sum(map(len, times)):
        raise ValueError("it has no samples")
    return Columns(
        header.names,
        np.concatenate(times),
        {at: np.concatenate(number_parts[at]) for at in numbers},
        {at: Labels(np.concatenate(label_parts[at]), list(codes[at])) for at in labels},
    )


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _read_rows(path: Path, header: Header, widths: dict[int, str]) -> Iterator[np.ndarray]:
    def parse(lines: list[str]) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*contained no data")
            # Through Latin-1, the bytes of UTF-8 reach the cells as they are.
            options = {"quotechar": '"', "comments": None, "encoding": "latin1", "ndmin": 1}
            dtype = [(str(at), width) for at, width in widths.items()]
            encoded = lines if all(map(str.isascii, lines)) else map(str.encode, lines)
            return np.loadtxt(encoded, dtype, delimiter=separator, usecols=list(widths), **options)  # type: ignore[call-overload]

    separator, previous = header.separator, ""
    with open_text(path) as file:
        body = islice(file, header.line, None)
        while lines := _next_lines(body):
            previous = lines[-2] if len(lines) > 1 else previous
            if _is_cut(lines[-1], previous, separator, max(widths)):
                lines.pop()
            for previous in lines[:1] + lines[-1:]:
                if any(map(str.strip, _split(previous, separator)[len(header.cells) :])):
                    raise ValueError(f"a row has more cells than the header: {previous[:80]!r}")
            try:
                yield parse(lines)
            except ValueError:  # A row is short.
                yield parse([line.rstrip("\n") + separator * max(widths) for line in lines])


def _next_lines(body: Iterator[str]) -> list[str]:
    lines: list[str] = []
    with suppress(EOFError):  # A cut archive gives what it has.
        lines.extend(islice(body, _LINES_AT_ONCE))
    return lines


def _is_cut(line: str, previous: str, separator: str, last_read: int) -> bool:
    """Whether a line lacks some cells, or the end of a needed number like the one above it."""
    if line.endswith("\n") or not previous:
        return False
    cells, above = _split(line, separator), _split(previous, separator)
    if len(cells) != len(above) or last_read < len(cells) - 1:
        return len(cells) < len(above)
    return len(cells[-1]) < len(above[-1]) and above[-1].startswith(cells[-1][:-1] or cells[-1])


def _stripped(cells: np.ndarray) -> np.ndarray:
    cells = cells.copy()
    return np.char.strip(cells) if (cells.view(np.uint8) == ord(" ")).any() else cells


def _is_missing(cells: np.ndarray) -> np.ndarray:
    letters = cells[:, None].view(np.uint8)
    missing = letters[:, 0] == 0
    # Only a few cells are short and start with no digit, and only those need a closer look.
    odd = np.flatnonzero((letters[:, 0] - np.uint8(ord("0")) > 9) & (letters[:, 4] == 0) & ~missing)
    missing[odd] = [cell.decode("latin1").lower() in _MISSING for cell in cells[odd].tolist()]
    return missing


def _numbers(cells: np.ndarray, name: str) -> np.ndarray:
    typed, cells = cells, _stripped(cells)
    missing, letters = _is_missing(cells), cells[:, None].view(np.uint8)
    if (commas := letters == ord(",")).any():
        has_comma = commas.any(1)
        if not (has_comma | missing).all() and all(map(_GROUPED.fullmatch, cells[has_comma])):
            raise _may_be_thousands(cells[has_comma][0], name)
        letters[commas] = ord(".")
    cells[missing] = b"nan"
    try:
        numbers = cells.astype(np.float64)
    except ValueError:
        bad = typed[[_is_number(cell) for cell in cells].index(False)].decode(errors="replace")
        raise ValueError(f"under {name!r}, {bad!r} is not a plain number") from None
    if (small := (numbers >= 1) & (numbers < 10)).any():  # as 1.024 is, among 980 and 999
        others = numbers[~small & ~missing]
        are_whole = (others >= 100).any() and (others == others.round()).all()
        if are_whole and all(map(_GROUPED_BY_POINT.fullmatch, cells[small])):
            raise _may_be_thousands(typed[small][0], name)
    return numbers


def _may_be_thousands(cell: bytes, name: str) -> ValueError:
    return ValueError(
        f"{cell.decode()!r}, under {name!r}, may mark thousands or decimals; save the file "
        "without separators of thousands"
    )


def _is_number(cell: bytes) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _times(cells: np.ndarray, name: str) -> np.ndarray:
    with suppress(ValueError, OverflowError):
        return cells.astype(np.int64)
    times = _numbers(cells, name)
    if not (np.abs(times) < 2**63).all():
        raise ValueError(f"under {name!r}, a time is not a finite number")
    if np.abs(times).max() > 2**53:  # Nanoseconds, written with a point or an exponent
        return np.array([int(Decimal(cell.decode().replace(",", "."))) for cell in cells])
    return times


def _encode(cells: np.ndarray, codes: dict[str, int]) -> np.ndarray:
    def code(cell: bytes) -> int:
        return codes[" ".join(cell.decode(errors="replace").split())]

    if (joined := cells.tobytes()) and joined.startswith(memoryview(joined)[cells.itemsize :]):
        return np.broadcast_to(np.int32(code(cells[0])), len(cells))  # All are the same.
    starts = np.flatnonzero(np.r_[True, cells[1:] != cells[:-1]][: len(cells)])
    runs = list(map(code, cells[starts].tolist()))
    return np.repeat(np.array(runs, np.int32), np.diff(starts, append=len(cells)))
