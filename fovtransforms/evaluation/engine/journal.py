"""One pass over the images: shared among the ranks, and saved batch by batch."""

import json
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import torch
import torch.distributed as dist
from tqdm import tqdm

from ..._utils.distributed import rank, world_size
from ..protocol import Protocol
from ..results import Records
from .images import Batch, Image, Images, as_float
from .scoring import Columns
from .session import Session, image_seeds, seed_batch

Rows = dict[Image, dict[str, Any]]
"""Each finished image's record. An image whose content or label has changed is another."""


@dataclass(frozen=True, eq=False)
class Task:
    """One measure of one model.

    Attributes:
        journal: The folder of its finished batches; None if they can never be reused.
        labels: The model's label for each of the data's.
    """

    journal: Path | None
    labels: Callable[[int], int]
    measure: Callable[[Batch], Columns]

    def entry(self, image: Image) -> Image:
        return image[0], image[1], self.labels(image[2])


class Outcome(NamedTuple):
    records: Records
    reused: int  # images


def run_pass(
    tasks: Sequence[Task],
    images: Images,
    protocol: Protocol,
    session: Session,
    title: str,
) -> list[Outcome]:
    """Return each task's records on every rank, measuring what its journal does not hold."""
    group = session.group
    done = [_pool(_read(task.journal), group) for task in tasks]

    def lacks(index: int, image: Image) -> bool:
        return tasks[index].entry(image) not in done[index]

    def is_wanted(image: Image) -> bool:
        return any(lacks(index, image) for index in range(len(tasks)))

    known = images.known()
    total = None if known is None else sum(map(is_wanted, known))
    fresh: list[Rows] = [{} for _ in tasks]
    met: Rows = {}
    hidden = not session.progress or rank() > 0 or total == 0
    with ExitStack() as files, tqdm(desc=title, total=total, unit="image", disable=hidden) as bar:
        journals: dict[Path, TextIO] = {}
        for some, pixels in images.batches(is_wanted):
            met |= {image: {} for image in some}
            ids, _, labels = zip(*some, strict=True)
            seeds = image_seeds(protocol.seed, ids)
            batch = Batch(as_float(pixels, protocol), torch.tensor(labels), seeds)
            for index, task in enumerate(tasks):
                if not any(lacks(index, image) for image in some):
                    continue
                rows = _measure(task, batch, some)
                rows = {image: row for image, row in rows.items() if image not in done[index]}
                fresh[index] |= rows
                if task.journal is not None:
                    if task.journal not in journals:
                        journals[task.journal] = files.enter_context(_new_file(task.journal))
                    print(json.dumps([*rows.values()]), file=journals[task.journal], flush=True)
            step = len(some) * world_size()
            bar.update(step if total is None else min(step, total - bar.n))

    everything = sorted(_pool(met, group)) if known is None else known
    outcomes = []
    for task, old, new in zip(tasks, done, fresh, strict=True):
        entries, rows = [*map(task.entry, everything)], old | _pool(new, group)
        records = {name: np.array([rows[e][name] for e in entries]) for name in rows[entries[0]]}
        outcomes.append(Outcome(records, sum(entry in old for entry in entries)))
    return outcomes


def _measure(task: Task, batch: Batch, images: list[Image]) -> Rows:
    entries = [task.entry(image) for image in images]
    labels = torch.tensor([label for _, _, label in entries], device=batch.images.device)
    seed_batch(batch.seeds)
    columns = task.measure(replace(batch, labels=labels, data_labels=batch.labels))
    names = "id", "digest", "label", *columns
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    pairs = zip(entries, values, strict=True)
    return {entry: dict(zip(names, entry + row, strict=True)) for entry, row in pairs}


def _read(journal: Path | None) -> Rows:
    rows: Rows = {}
    for file in sorted(journal.glob("[!.]*.jsonl")) if journal else ():
        for line in file.read_bytes().splitlines():
            try:
                rows |= {(row["id"], row["digest"], row["label"]): row for row in json.loads(line)}
            except ValueError:  # A kill cut this batch short, so it is measured again.
                continue
    return rows


def _new_file(journal: Path) -> TextIO:
    """A file of its own, so that no job writes after another's broken line."""
    journal.mkdir(parents=True, exist_ok=True)
    return (journal / f"{uuid.uuid4().hex}.jsonl").open("w")


def _pool(rows: Rows, group: dist.ProcessGroup | None) -> Rows:
    if group is None:
        return rows
    parts: list[Rows] = [{}] * world_size()
    dist.all_gather_object(parts, rows, group)
    return {image: row for part in parts for image, row in part.items()}
