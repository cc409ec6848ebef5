"""What the passes of one call share: the ranks, the precision and the random generators."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..._utils.checks import check_count
from ..._utils.digests import derive_seed
from ..._utils.distributed import join_ranks, world_size
from ...models.state import own_random_state
from ..protocol import Precision

# Ranks may finish hours apart, where NCCL would give up.
_PATIENCE = timedelta(days=7)
_HALVES = {"bfloat16": torch.bfloat16, "float16": torch.float16}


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


@contextmanager
def computing_in(precision: Precision, device: torch.device) -> Iterator[None]:
    """Compute in exactly this precision. Left to itself, a GPU convolves float32 in TF32."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    before = cudnn.conv.fp32_precision == "tf32", matmul.fp32_precision == "tf32"
    cudnn.allow_tf32 = matmul.allow_tf32 = precision != "float32"
    try:
        with torch.autocast(device.type, _HALVES.get(precision), enabled=precision in _HALVES):
            yield
    finally:
        cudnn.allow_tf32, matmul.allow_tf32 = before


def image_seeds(seed: int, ids: Sequence[int]) -> Tensor:
    """A seed for each image, which no batch size or rank affects."""
    return torch.tensor([derive_seed(seed, id) for id in ids])


def seed_batch(seeds: Tensor) -> None:
    """Make the draws that follow depend on the batch alone."""
    seed_everything(derive_seed(int(seeds[0]), "model"))


def seed_everything(seed: int) -> None:
    """Seed every generator that a user's model or attack may draw from."""
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def own_generators() -> Iterator[None]:
    """Give the caller torch's, NumPy's and Python's generators back afterwards."""
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        with own_random_state():
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
