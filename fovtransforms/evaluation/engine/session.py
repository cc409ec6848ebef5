"""What the passes of one call share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ..._utils.checks import check_count
from ..._utils.distributed import join_ranks, world_size
from .precision import computing_in
from .random_state import own_generators

# Ranks may finish hours apart, where NCCL would give up.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class Session:
    """The fields are the arguments of `evaluate`, and the group in which the ranks pool records."""

    output: Path
    batch_size: int
    device: torch.device
    workers: int | None
    progress: bool
    group: dist.ProcessGroup | None


@contextmanager
def open_session(
    output: str | Path,
    batch_size: int,
    device: str | torch.device,
    workers: int | None,
    progress: bool,
) -> Iterator[Session]:
    """Join the other ranks, compute in float32, and leave the random state as it was."""
    check_count("batch_size", batch_size)
    with join_ranks(device) as on, own_generators(), computing_in("float32", on), torch.no_grad():
        group: Any = dist.new_group(backend="gloo", timeout=_PATIENCE) if world_size() > 1 else None
        yield Session(Path(output).expanduser(), batch_size, on, workers, progress, group)
        if group is not None:
            dist.destroy_process_group(group)
