"""Joining the ranks that torchrun started. Everything here also works in a lone process."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")

# Ranks wait for the slowest to index its data, which can outlast NCCL's default of ten minutes. A
# dead rank stops the run sooner, as its connections close and its torchrun ends the others. Only a
# hung rank or a silent machine takes this long.
_PATIENCE = timedelta(hours=2)


class TrainingError(RuntimeError):
    """Training cannot start or go on. The message says why, and what to do."""


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _has_group() else 0


def world_size() -> int:
    return dist.get_world_size() if _has_group() else 1


@contextmanager
def join_ranks(device_type: str = "auto") -> Iterator[torch.device]:
    """Join the other ranks, if there are any, and yield this rank's device.

    `device_type` is "cuda", "cpu" or "auto". A process group that is already up is left as it is.
    """
    device = _choose_device(device_type)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    starts_group = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if starts_group and device.type == "cuda":
        dist.init_process_group("nccl", timeout=_PATIENCE, device_id=device)
    elif starts_group:
        dist.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield device
    except RuntimeError as error:
        # gloo has no exception type of its own.
        if isinstance(error, dist.DistError) or "gloo/transport" in str(error):
            raise TrainingError(
                f"Rank {rank()} lost contact with another rank, which has probably died. The same "
                f"command resumes from the last checkpoint. The cause: {error}"
            ) from error
        raise
    if starts_group:  # not after an error, when it could wait for ever on a dead rank
        dist.destroy_process_group()


def _choose_device(device_type: str) -> torch.device:
    if device_type == "cpu" or (device_type == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if index >= count:
        raise TrainingError(
            f"Local rank {index} needs a GPU of its own, and this machine has {count}. "
            "Lower --nproc-per-node, or use --device cpu"
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _exit_with_parent(parent: int) -> None:
    # A killed torchrun leaves its workers running, where they would fight the restarted job.
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def from_rank_zero(function: Callable[[], T]) -> T:
    """Call `function` on rank 0 alone, and return its result or raise its error on every rank."""
    if world_size() == 1:
        return function()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = function()
        except Exception as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def gather(value: T) -> list[T]:
    """Return every rank's `value`, on every rank."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
