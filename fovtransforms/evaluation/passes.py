"""One pass of a measure over the images: shared among the ranks, and saved batch by batch."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from tqdm import tqdm

from ..datasets import Samples, make_loader
from ..training.distributed import rank, world_size
from .identity import derive_seed
from .measures import Batch, Measure
from .results import Records

_PATIENCE = timedelta(days=7)

Rows = dict[int, dict[str, Any]]
"""Each finished image's record, by its id."""


@contextmanager
def patient_group() -> Iterator[Any]:
    """A group for ranks that may finish hours apart, where NCCL would give up in ten minutes."""
    group = dist.new_group(backend="gloo", timeout=_PATIENCE) if world_size() > 1 else None
    yield group
    if group is not None:
        dist.destroy_process_group(group)


def _read_journals(folder: Path) -> Rows:
    rows: Rows = {}
    for journal in sorted(folder.glob("[!.]*.jsonl")):
        for line in journal.read_bytes().splitlines():
            try:
                rows |= {row["id"]: row for row in json.loads(line)}
            except ValueError:  # A kill cut this batch short, so it is measured again.
                continue
    return rows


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

    def run(
        self,
        key: str,
        title: str,
        samples: Samples,
        measure: Measure,
        batch_size: int,
    ) -> Records:
        """Return every sample's record on every rank, measuring those that `key` does not hold."""
        folder = self.folder / key
        rows = self._pool(_read_journals(folder))
        left = samples.select(~np.isin(samples.ids, list(rows)))
        if len(left):
            folder.mkdir(parents=True, exist_ok=True)
            fresh: Rows = {}
            # A journal of its own, so that no job writes after another's broken line.
            with (folder / f"{uuid.uuid4().hex}.jsonl").open("w") as journal:
                for batch in self._measure(left, measure, batch_size, title):
                    print(json.dumps(batch), file=journal, flush=True)
                    fresh |= {row["id"]: row for row in batch}
            rows |= self._pool(fresh)
        ordered = [rows[id] for id in samples.ids.tolist()]
        return {name: np.array([row[name] for row in ordered]) for name in ordered[0]}

    def _pool(self, rows: Rows) -> Rows:
        if self.group is None:
            return rows
        parts: list[Any] = [None] * world_size()
        dist.all_gather_object(parts, rows, self.group)
        return {id: row for part in parts for id, row in part.items()}

    def _measure(
        self, samples: Samples, measure: Measure, batch_size: int, title: str
    ) -> Iterator[list[dict[str, Any]]]:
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
                seeds = [derive_seed(self.seed, id) for id in ids.tolist()]
                torch.manual_seed(derive_seed(seeds[0], "model"))
                columns = measure(Batch(images / 255, labels, torch.tensor(seeds)))
                columns = {"id": ids, "label": labels} | columns
                values = zip(*(column.tolist() for column in columns.values()), strict=True)
                yield [dict(zip(columns, row, strict=True)) for row in values]
                bar.update(min(len(ids) * ranks, len(samples) - bar.n))
