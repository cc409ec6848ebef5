"""A CSV or TSV file with a row for each image: its path, its label, and perhaps its part."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..class_names import composed
from ..errors import DataError, UnlabelledError, reading
from ..samples import Part, Samples
from .columns import IMAGE_COLUMNS, LABEL_COLUMNS, plain_name
from .folder import Folder, is_image
from .image_finder import ImageFinder
from .part_names import PARTS

SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",", "\t", ";", "|"
_LINES_SEARCHED = 50  # for the header, below any titles
_PART_COLUMNS = "split", "set", "subset", "dataset", "partition", "part", "usage", "isvalid"
_IS_VALID: dict[str, Part] = {"true": "val", "1": "val", "false": "train", "0": "train"}  # fastai's


class Row(NamedTuple):
    name: str  # relative to the table's folder, or absolute
    label: str
    part: Part | None


class _Line(NamedTuple):
    number: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def open_rows(file: Path, rows: list[Row]) -> Samples:
    """These rows of a table, in the order that class folders would give."""
    rows = sorted(rows, key=lambda row: (row.label, row.name))
    store = Folder(file.parent, [row.name for row in rows], [row.label for row in rows])
    store.path = file
    return Samples.of(store)


def open_table(file: Path) -> Samples:
    return open_rows(file, read_table(file))


def read_table(file: Path) -> list[Row]:
    """A table's rows, whatever its delimiter, title, empty rows and spelling of paths.

    Raises:
        DataError: With the line, if the table is ambiguous.
    """
    with reading(file):
        try:
            text = file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError('it is not UTF-8 text. Save it as "CSV UTF-8"') from None
        header, lines = _split(text, file)
        finder = ImageFinder(file)
        path = _path_column(header, lines, finder)
        part = _part_column(header, lines)
        label = _label_column(header, lines, {path, part}, file)
        rows, seen = [], dict[str, int]()
        for line in lines:
            if line.cells == header:  # as where tables were joined
                continue
            if not (name := finder.find(line.cell(path))):
                raise ValueError(f"line {line.number} has {line.cell(path)!r}, which is no image")
            if (first := seen.setdefault(name, line.number)) != line.number:
                raise ValueError(f"lines {first} and {line.number} both have {name}: keep one")
            rows.append(Row(name, _label(line, label), _part(line, part)))
        _require_one_spelling(rows)
    return rows


def _split(text: str, file: Path) -> tuple[list[str], list[_Line]]:
    """The header, which is empty if there is none, and the lines below it that have anything."""
    for find_start in (_header_start, _data_start):
        for delimiter in _DELIMITERS:
            if start := find_start(list(islice(_lines(text, delimiter), _LINES_SEARCHED))):
                header, first = start
                return header, [line for line in _lines(text, delimiter) if line.number >= first]
    has_rows = len(text.strip().splitlines()) > 1
    raise (UnlabelledError if has_rows else DataError)(
        f"{file} has no rows with an image's path and a label, such as `images/1.jpg,cat`."
    )


def _lines(text: str, delimiter: str) -> Iterator[_Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield _Line(reader.line_num, cells)
    except csv.Error as error:
        raise ValueError(
            f"line {reader.line_num} has an unclosed quote or the like: {error}"
        ) from None


def _filled(line: _Line) -> int:
    return sum(map(bool, line.cells))


def _header_start(top: list[_Line]) -> tuple[list[str], int] | None:
    for line in top:
        if any(map(is_image, line.cells)) and _filled(line) > 1:
            break
        names = set(map(plain_name, line.cells))
        if _filled(line) > 1 and names.intersection(IMAGE_COLUMNS) and line is not top[-1]:
            return line.cells, line.number + 1
    return None


def _data_start(top: list[_Line]) -> tuple[list[str], int] | None:
    """Without a usual header, the data starts at the first path, below whatever names it."""
    for position, line in enumerate(top):
        if _filled(line) > 1 and any(map(is_image, line.cells)):
            above = top[position - 1] if position else None
            named = above and _filled(above) > 1 and not any(map(is_image, above.cells))
            if early := [other for other in top[:position] if any(map(is_image, other.cells))]:
                return [], early[0].number  # It lacks a label, which is then reported.
            return (above.cells if above and named else []), line.number
    return None


def _named(header: list[str], usual: tuple[str, ...]) -> list[int]:
    names = [plain_name(cell) for cell in header]
    return [column for name in usual for column in range(len(names)) if names[column] == name]


def _path_column(header: list[str], lines: list[_Line], finder: ImageFinder) -> int:
    some = lines[:: len(lines) // _LINES_SEARCHED + 1]
    named = _named(header, IMAGE_COLUMNS)
    with_images = [c for c in range(len(lines[0].cells)) if is_image(lines[0].cell(c))]
    columns = sorted({*named, *with_images}, key=lambda c: (c not in with_images, c not in named))
    for column in columns:
        if finder.settle([line.cell(column) for line in some]):
            return column
    raise ValueError(
        f"its images, such as {lines[0].cell(columns[0])!r} on line {lines[0].number}, are not in "
        f"{finder.root} or a folder of it. Paths count from the table's own folder"
    )


def _part_column(header: list[str], lines: list[_Line]) -> int | None:
    for column in _named(header, _PART_COLUMNS):
        words = _IS_VALID if plain_name(header[column]) == "isvalid" else PARTS
        if any(line.cell(column).lower() in words for line in lines):
            return column
    width = len(lines[0].cells)
    unnamed = range(width) if width > 2 and not _named(header, LABEL_COLUMNS) else ()
    return next((c for c in unnamed if all(x.cell(c).lower() in PARTS for x in lines)), None)


def _label_column(header: list[str], lines: list[_Line], taken: set, file: Path) -> int:
    width = max(len(line.cells) for line in lines)
    others = [c for c in range(width) if c not in taken and any(x.cell(c) for x in lines)]
    named = [column for column in _named(header, LABEL_COLUMNS) if column in others]
    # pandas writes its row numbers under an empty name.
    titled = [column for column in others if not header or _Line(0, header).cell(column)]
    if header and (long := next((x for x in lines if any(x.cells[len(header) :])), None)):
        raise ValueError(f"line {long.number} has more cells than the header: quote its commas")
    if len(named) > 1 and plain_name(header[named[0]]) == plain_name(header[named[1]]):
        raise ValueError(f"two columns are called {header[named[0]]!r}: rename one")
    if named:
        return named[0]
    if len(titled) == 1:
        if len({line.cell(titled[0]) for line in lines}) == len(lines) > _LINES_SEARCHED:
            raise ValueError('no two rows have the same label: if so, head their column "label"')
        return titled[0]
    if not titled:
        raise UnlabelledError(f"{file} has no labels.")
    raise ValueError('several columns could be the labels: give the right one the header "label"')


def _label(line: _Line, column: int) -> str:
    if not (label := composed(line.cell(column))):
        raise ValueError(f"line {line.number} has no label: give it one, or delete it")
    if re.search(r"[\0-\x1f]", label):  # as an unclosed quote also causes
        raise ValueError(f"line {line.number} has a line break or control code in {label[:40]!r}")
    return re.sub(r"^(\d+)[.,]0+$", r"\1", label)  # as pandas writes whole numbers beside a gap


def _part(line: _Line, column: int | None) -> Part | None:
    if column is None:
        return None
    if not (part := (PARTS | _IS_VALID).get(line.cell(column).lower())):
        raise ValueError(f"line {line.number} has {line.cell(column)!r}, not train, val or test")
    return part


def _require_one_spelling(rows: list[Row]) -> None:
    spellings: dict[str, str] = {}
    for label in sorted({row.label for row in rows}):
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        # Single letters are classes of their own in sets of handwriting.
        is_letter = len(label) == 1 and not label.isdecimal()
        if not is_letter and (other := spellings.setdefault(plain, label)) != label:
            raise ValueError(f"it has the labels {other!r} and {label!r}: spell them one way")
