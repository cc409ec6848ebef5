"""One pass of a measure over the images: shared among the ranks, and saved batch by batch."""

import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm

from ..._utils.digests import derive_seed
from ..._utils.distributed import rank, world_size
from ...datasets import Samples, make_loader
from ..identity import image_seeds
from ..results import Records
from .resizing import shrink
from .scoring import Batch, Columns, Measure

_PATIENCE = timedelta(days=7)

Rows = dict[int, dict[str, Any]]
"""Each finished image's record, by its id."""

JointMeasure = Callable[[Batch, list[str]], dict[str, Columns]]
"""Measures one batch for each of some keys, which may share work."""


@contextmanager
def patient_group() -> Iterator[Any]:
    """A group for ranks that may finish hours apart, where NCCL would give up in ten minutes."""
    group = dist.new_group(backend="gloo", timeout=_PATIENCE) if world_size() > 1 else None
    yield group
    if group is not None:
        dist.destroy_process_group(group)


def reseed(batch: Batch) -> None:
    """Make the draws that follow depend on the batch alone."""
    torch.manual_seed(derive_seed(int(batch.seeds[0]), "model"))


def _read_journals(folder: Path) -> Rows:
    rows: Rows = {}
    for journal in sorted(folder.glob("[!.]*.jsonl")):
        for line in journal.read_bytes().splitlines():
            try:
                rows |= {row["id"]: row for row in json.loads(line)}
            except ValueError:  # A kill cut this batch short, so it is measured again.
                continue
    return rows


def _as_rows(columns: Columns) -> list[dict[str, Any]]:
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]


def _as_records(rows: list[dict[str, Any]]) -> Records:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


@dataclass(frozen=True)
class Runner:
    """Runs passes for one model, and keeps their journals under `folder`."""

    folder: Path
    size: int
    preset: str
    seed: int
    device: torch.device
    workers: int | None
    progress: bool
    group: Any
    downsample: int | None = None

    def run(
        self,
        key: str,
        title: str,
        samples: Samples,
        measure: Measure,
        batch_size: int,
    ) -> Records:
        """Return every sample's record on every rank, measuring those that `key` does not hold."""
        return self.run_together(
            [key], title, samples, lambda batch, _: {key: measure(batch)}, batch_size
        )[key]

    def run_together(
        self,
        keys: Sequence[str],
        title: str,
        samples: Samples,
        measure: JointMeasure,
        batch_size: int,
    ) -> dict[str, Records]:
        """As `run`, for several keys in one pass. A batch is measured for those that lack it."""
        rows = {key: self._pool(_read_journals(self.folder / key)) for key in keys}
        held = [np.isin(samples.ids, list(done)) for done in rows.values()]
        if len(left := samples.select(~np.all(held, 0))):
            fresh: dict[str, Rows] = {key: {} for key in rows}
            with ExitStack() as files:
                journals = {}
                for ids, batch in self._batches(left, batch_size, title):
                    lacking = [key for key in rows if not rows[key].keys() >= {*ids.tolist()}]
                    reseed(batch)
                    for key, columns in measure(batch, lacking).items():
                        if key not in journals:
                            journals[key] = files.enter_context(self._new_journal(key))
                        found = _as_rows({"id": ids, "label": batch.labels} | columns)
                        found = [row for row in found if row["id"] not in rows[key]]
                        print(json.dumps(found), file=journals[key], flush=True)
                        fresh[key] |= {row["id"]: row for row in found}
            for key in rows:
                rows[key] |= self._pool(fresh[key])
        return {key: _as_records([rows[key][id] for id in samples.ids.tolist()]) for key in rows}

    def _new_journal(self, key: str) -> TextIO:
        """A journal of its own, so that no job writes after another's broken line."""
        (self.folder / key).mkdir(parents=True, exist_ok=True)
        return (self.folder / key / f"{uuid.uuid4().hex}.jsonl").open("w")

    def _pool(self, rows: Rows) -> Rows:
        if self.group is None:
            return rows
        parts: list[Any] = [None] * world_size()
        dist.all_gather_object(parts, rows, self.group)
        return {id: row for part in parts for id, row in part.items()}

    def _batches(
        self, samples: Samples, batch_size: int, title: str
    ) -> Iterator[tuple[Tensor, Batch]]:
        # Ranks take whole batches, so that no draw or rounding depends on their number. The loader
        # deals samples out in turn; given each once for every rank, it yields them all here.
        ranks = world_size()
        mine = np.flatnonzero(np.arange(len(samples)) // batch_size % ranks == rank())
        if not len(mine):
            return
        loader = make_loader(
            samples.select(mine.repeat(ranks)),
            batch_size=batch_size * ranks,
            train=False,
            size=self.size,
            preset=self.preset,
            workers=0 if len(mine) <= batch_size else self.workers,
            fields=["id"],
            device=self.device,
        )
        hidden = not self.progress or rank() > 0
        with tqdm(desc=title, total=len(samples), unit="image", disable=hidden) as bar:
            for images, labels, ids in loader:
                seeds = image_seeds(self.seed, ids.tolist())
                images = shrink(images / 255, self.downsample) if self.downsample else images / 255
                yield ids, Batch(images, labels, seeds)
                bar.update(min(len(ids) * ranks, len(samples) - bar.n))
