"""Joining the ranks that torchrun started. Everything here also works in a lone process."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import cache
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
def join_ranks(device: str | torch.device = "auto") -> Iterator[torch.device]:
    """Join the other ranks that torchrun started, if there are any, within a `with` block.

    The current device is as before afterwards, and a process group that is already up is left as it
    is.

    Args:
        device: Any of torch's, or "auto" for a CUDA GPU if there is one. "cuda" is the local rank's
            GPU, or in a lone process the current one.

    Yields:
        This rank's device.

    Raises:
        TrainingError: If the device cannot be used, or another rank has died.
    """
    device = _choose_device(device)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        _follow_parent(os.getppid())
    starts_group = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        try:
            if starts_group:
                _start_group(device)
            yield device
        except RuntimeError as error:
            # gloo has no exception type of its own.
            if isinstance(error, dist.DistError) or "gloo/transport" in str(error):
                raise TrainingError(
                    f"Rank {os.environ.get('RANK', rank())} lost contact with another rank, which "
                    "has probably died. The same command resumes from the last checkpoint. "
                    f"The cause: {error}"
                ) from error
            raise
        if starts_group:  # not after an error, when it could wait for ever on a dead rank
            dist.destroy_process_group()


def _choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        if device.type != "cuda":
            return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise TrainingError(f"This torch cannot use the device {str(name)!r}") from error

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device.index is None and "LOCAL_RANK" in os.environ:
        index = int(os.environ["LOCAL_RANK"])
        if index >= count:
            raise TrainingError(
                f"Local rank {index} needs a GPU of its own, and this machine has {count}. "
                "Lower --nproc-per-node, or use --device cpu"
            )
        return torch.device("cuda", index)
    if (device.index or 0) >= count:
        raise TrainingError(f"There is no device {device}: torch can use {count} GPUs here")
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def _start_group(device: torch.device) -> None:
    store, own_rank, ranks = _meeting_place()
    on_gpu = device.type == "cuda"
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        store=dist.PrefixStore(_agree_on_prefix(store, own_rank, ranks), store),
        rank=own_rank,
        world_size=ranks,
        timeout=_PATIENCE,
        device_id=device if on_gpu else None,
    )


@cache  # Rank 0 may host the store, and must go on doing so between groups.
def _meeting_place() -> tuple["dist.Store", int, int]:
    return next(dist.rendezvous("env://", timeout=_PATIENCE))


def _agree_on_prefix(store: "dist.Store", own_rank: int, ranks: int) -> str:
    """Return a prefix that no earlier group has used, the same on every rank.

    torchrun's store outlives groups and restarts, so an early rank would read a late one's dead
    address. Its count of restarts is no help, as it differs from machine to machine. So each rank
    asks with a new word, and rank 0 answers whatever it finds until all have heard.
    """
    store, word = dist.PrefixStore("fovtransforms", store), uuid.uuid4().hex
    if own_rank > 0:
        store.set(f"question/{own_rank}", word)
        prefix = store.get(f"answer/{word}").decode()
        store.set(f"heard/{prefix}/{own_rank}", "")
        return prefix

    deadline = time.monotonic() + _PATIENCE.total_seconds()
    for other in range(1, ranks):
        while not store.check([f"heard/{word}/{other}"]):
            if time.monotonic() > deadline:
                raise TrainingError(f"Rank {other} did not join within {_PATIENCE}")
            store.set(f"answer/{store.get(f'question/{other}').decode()}", word)
            time.sleep(0.005)
    return word


@cache
def _follow_parent(parent: int) -> None:
    """A killed torchrun leaves its workers running, where they would fight the restarted job."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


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


def from_every_rank(function: Callable[[], T]) -> list[T]:
    """Call `function` on each rank, and return all the results on every rank.

    If it meets bad input on one rank, every rank raises that error.
    """
    outcome: T | Exception
    try:
        outcome = function()
    except (ValueError, OSError) as error:
        outcome = error
    results = []
    for each in gather(outcome):
        if isinstance(each, Exception):
            raise outcome if isinstance(outcome, Exception) else each
        results.append(each)
    return results


def gather(value: T) -> list[T]:
    """Return every rank's `value`, on every rank."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def adopt_buffers_of_rank_zero(model: torch.nn.Module) -> None:
    """Give every rank the batch statistics of rank 0, which are the ones that are saved."""
    if world_size() > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)
