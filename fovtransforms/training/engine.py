"""One training step and one pass of scoring, with the options that make them fast."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LRScheduler

from .._utils.checks import check_choice
from .._utils.distributed import gather, world_size
from .objectives import Objective

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class Options:
    """How a job uses its machines. Unlike settings, these may change when it resumes."""

    precision: str = "auto"  # bfloat16 on a GPU that has it, float16 on others, float32 on a CPU
    compile: bool = False
    accumulate: int = 1  # pieces that a rank cuts its share of a batch into
    checkpoint_minutes: float = 5.0  # within an epoch; each epoch also ends with one
    log_every: int | None = None  # steps; by default 50 on a GPU, which must wait for it, else 1
    tensorboard: bool = True

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, ("auto", *PRECISIONS))
        for name in ("accumulate", "log_every"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}")
        if not self.checkpoint_minutes >= 0:
            raise ValueError(f"checkpoint_minutes must be at least 0: {self.checkpoint_minutes}")


def _dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return PRECISIONS[precision]
    if device.type != "cuda":
        return torch.float32
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


class Engine:
    """Moves `objective` to `device` and steps it with `schedule` and that schedule's optimiser.

    Batches are tuples of tensors, already on `device`, with one row for each sample.
    """

    def __init__(
        self, objective: Objective, schedule: LRScheduler, device: torch.device, options: Options
    ) -> None:
        self.objective, self.schedule, self.device = objective, schedule, device
        self.options, self.model, self.optimiser = options, objective.model, schedule.optimizer
        self.dtype = _dtype(options.precision, device)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)

        objective.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = True
        if options.compile:
            self.model.compile()
        self._parallel: nn.Module = objective
        if world_size() > 1:
            self._parallel = DistributedDataParallel(
                objective,
                gradient_as_bucket_view=True,
                # This stops it regrouping gradients after its first step, which would round the
                # sums of three or more ranks differently after a resume. GPUs are inexact anyway.
                find_unused_parameters=device.type == "cpu" and world_size() > 2,
            )

    def step(self, batch: Sequence[Tensor]) -> Tensor:
        """Update the weights once and return this rank's loss, without waiting for the device."""
        pieces = self._pieces(batch)
        total = torch.zeros((), device=self.device)
        for piece in pieces:
            with self._reducing_gradients(piece is pieces[-1]):
                with self._autocast():
                    loss = self._parallel(*piece) * (len(piece[0]) / len(batch[0]))
                self._scaler.scale(loss).backward()
            total += loss.detach()
        self._scaler.step(self.optimiser)
        self._scaler.update()
        self.optimiser.zero_grad()
        self.schedule.step()
        return total

    @torch.no_grad()
    def score(self, batches: Iterable[Sequence[Tensor]]) -> dict[str, float]:
        """Return the mean of each of the objective's measures, over all ranks' samples."""
        if world_size() > 1:  # rank 0's statistics are the ones saved, so score those
            for buffer in self.objective.buffers():
                dist.broadcast(buffer, 0)
        sums: dict[str, Any] = Counter()
        count = 0
        self.objective.eval()
        for batch in batches:
            count += len(batch[0])
            for piece in self._pieces(batch):
                with self._autocast():
                    measures = self.objective.measure(*piece)
                for name, values in measures.items():
                    sums[name] += values.sum(dtype=torch.float64)
        self.objective.train()

        # Ranks may have had different numbers of batches, or none, so they meet only here.
        shares = gather((count, {name: total.item() for name, total in sums.items()}))
        totals: dict[str, Any] = Counter()
        for _, share in shares:
            totals.update(share)
        return {name: total / sum(n for n, _ in shares) for name, total in totals.items()}

    def is_finite(self) -> bool:
        """Say whether all weights and statistics are finite."""
        weights = self.model.state_dict().values()
        return bool(torch.stack([tensor.isfinite().all() for tensor in weights]).all())

    def state_dict(self) -> dict[str, Any]:
        """Return the state beyond the model's weights."""
        return {
            "optimiser": self.optimiser.state_dict(),
            "schedule": self.schedule.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        self.schedule.load_state_dict(state["schedule"])
        if state["scaler"]:  # empty unless it was saved in float16
            self._scaler.load_state_dict(state["scaler"])

    def _pieces(self, batch: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
        count = min(self.options.accumulate, len(batch[0]))
        return list(zip(*(tensor.tensor_split(count) for tensor in batch), strict=True))

    def _autocast(self) -> AbstractContextManager:
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype)

    def _reducing_gradients(self, enabled: bool) -> AbstractContextManager:
        if not enabled and isinstance(self._parallel, DistributedDataParallel):
            return self._parallel.no_sync()
        return nullcontext()
