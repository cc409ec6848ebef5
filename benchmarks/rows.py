"""Measurements: as data, as JSON and as Markdown."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from fovtransforms._utils.atomic_files import write_atomically

FORMAT = 1


class Timing(NamedTuple):
    """Seconds for one result: the median, least and most of the turns, and the clock's median."""

    seconds: float
    low: float
    high: float
    wall: float
    turns: int


@dataclass(frozen=True)
class Row:
    suite: str
    subject: str
    detail: str
    case: str
    count: int  # of results in a call
    ours: Timing
    peers: dict[str, Timing]
    floor_name: str
    floor: Timing
    peak_bytes: int  # of a whole call
    figures: dict[str, float]

    @property
    def fastest_peer(self) -> str | None:
        return min(self.peers, key=lambda name: self.peers[name].seconds, default=None)


@dataclass
class Run:
    hardware: str
    software: str
    on_gpu: bool
    quick: bool
    command: str
    rows: list[Row] = field(default_factory=list)

    def save(self, path: Path) -> None:
        text = json.dumps({"fovtransforms_format": FORMAT, **asdict(self)}, ensure_ascii=False)
        write_atomically(path, text.encode())

    @classmethod
    def load(cls, path: Path) -> "Run":
        stored = json.loads(path.read_bytes())
        if not isinstance(stored, dict) or stored.pop("fovtransforms_format", None) != FORMAT:
            raise ValueError(f"{path} is not a benchmark's results in format {FORMAT}")
        for row in stored["rows"]:
            row["ours"], row["floor"] = Timing(*row["ours"]), Timing(*row["floor"])
            row["peers"] = {name: Timing(*timing) for name, timing in row["peers"].items()}
        stored["rows"] = [Row(**row) for row in stored["rows"]]
        return cls(**stored)

    @property
    def heading(self) -> str:
        return f"# {self.hardware}\n\n{self.software}; `{self.command}`. † marks a single timing."


def number(value: float) -> str:
    """Three significant digits, or all of a whole part that has more."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """Markdown. A head that ends in a colon is aligned to the right."""
    rules = ["--:" if head.endswith(":") else "---" for head in heads]
    cells = [[head.removesuffix(":") for head in heads], rules, *lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def tables(rows: Sequence[Row]) -> str:
    """A table for each subject."""
    heads = ["Case", "Count:", "µs each:", "Fastest peer", "Its µs:", "Speed-up:"]
    heads += ["Floor", "Its µs:", "× floor:", "Peak MB:", "Also"]
    return "".join(
        f"\n## {subject}\n\n{detail}\n\n{table(heads, map(_cells, group))}\n"
        for (subject, detail), group in groupby(rows, lambda row: (row.subject, row.detail))
    )


def _cells(row: Row) -> list[str]:
    peer, others = ["", "", ""], dict(row.peers)
    if name := row.fastest_peer:
        best = others.pop(name)
        peer = [name, _micro(best), number(best.seconds / row.ours.seconds)]
    floor = [row.floor_name, _micro(row.floor), number(row.ours.seconds / row.floor.seconds)]
    also = [f"{name}: {_micro(timing)} µs" for name, timing in others.items()]
    also += [f"{name}: {number(value)}" for name, value in row.figures.items()]
    peak = f"{row.peak_bytes / 1e6:,.1f}"
    return [row.case, f"{row.count:,}", _micro(row.ours), *peer, *floor, peak, "; ".join(also)]


def _micro(timing: Timing) -> str:
    return number(timing.seconds * 1e6) + ("†" if timing.turns == 1 else "")
