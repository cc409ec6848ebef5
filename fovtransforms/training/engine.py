"""One training step and one pass of scoring, with the options that make them fast."""

import copy
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LRScheduler

from .._utils.checks import check_choice
from .._utils.distributed import from_every_rank, world_size
from .._utils.foreign_batches import each_sample_once
from .logs import Callback
from .moving_average import MovingAverage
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
    callback: Callback | None = None  # called on rank 0 with each line of log.jsonl, as a dict
    extend: bool = True  # whether a run may be given more epochs than it began with
    find_unused_parameters: bool = False  # for several ranks, if the loss skips some weights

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


@contextmanager
def _tuned_convolutions() -> Iterator[None]:
    """Training repeats one shape. Elsewhere, as in FALcon's search, each new one would be tuned."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


class Engine:
    """Moves `objective` to `device` and steps it with `schedule` and that schedule's optimiser.

    With `ema`, a decay such as 0.999, it keeps a moving average of the weights, which `train`
    validates and saves in their place.
    """

    def __init__(
        self,
        objective: Objective,
        schedule: LRScheduler,
        device: torch.device,
        options: Options,
        ema: float | None = None,
    ) -> None:
        self.objective, self.schedule, self.device = objective, schedule, device
        self.options, self.model, self.optimiser = options, objective.model, schedule.optimizer
        self.dtype = _dtype(options.precision, device)
        self._widest = torch.float32 if device.type == "mps" else torch.float64
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)

        objective.to(device).train()
        if getattr(self.model, "channels_last", True):
            objective.to(memory_format=torch.channels_last)
        if options.compile:
            self.model.compile()
        self._parallel: nn.Module = objective
        if world_size() > 1:
            self._parallel = DistributedDataParallel(
                objective,
                gradient_as_bucket_view=True,
                # This stops it regrouping gradients after its first step, which would round the
                # sums of three or more ranks differently after a resume. GPUs are inexact anyway.
                find_unused_parameters=options.find_unused_parameters
                or (device.type == "cpu" and world_size() > 2),
            )
        self._average = MovingAverage(self.model, ema) if ema else None

    def step(self, batch: Sequence[Tensor]) -> Tensor:
        """Update the weights once and return this rank's loss, without waiting for the device.

        `batch` is a tuple of tensors on the device, with one row for each sample.
        """
        pieces = self._pieces(batch)
        total = torch.zeros((), device=self.device)
        for piece in pieces:
            with self._reducing_gradients(piece is pieces[-1]), _tuned_convolutions():
                with self._autocast():
                    loss = self._parallel(*piece) * (len(piece[0]) / len(batch[0]))
                self._scaler.scale(loss).backward()
            total += loss.detach()
        self._scaler.step(self.optimiser)
        self._scaler.update()
        self.optimiser.zero_grad()
        self.schedule.step()
        if self._average is not None:
            self._average.update(self.schedule.last_epoch)
        return total

    @torch.no_grad()
    def score(self, batches: Iterable[Any]) -> dict[str, float]:
        """Return the mean of each of the objective's measures, over all ranks' samples."""
        if world_size() > 1:  # rank 0's statistics are the ones saved, so score those
            for buffer in self.objective.buffers():
                dist.broadcast(buffer, 0)
        self.objective.eval()
        try:
            # Ranks may have different numbers of batches, or none, so they meet only at the end.
            shares = from_every_rank(lambda: self._sums(batches))
        finally:
            self.objective.train()
        totals: dict[str, Any] = Counter()
        for _, share in shares:
            totals.update(share)
        return {name: total / sum(n for n, _ in shares) for name, total in totals.items()}

    def _sums(self, batches: Iterable[Any]) -> tuple[int, dict[str, float]]:
        sums: dict[str, Any] = Counter()
        count = 0
        for batch in each_sample_once(batches, self.device):
            if count == 0:
                self.objective.check(*batch)
            count += len(batch[0])
            for piece in self._pieces(batch):
                with self._autocast():
                    measures = self.objective.measure(*piece)
                for name, values in measures.items():
                    sums[name] += values.sum(dtype=self._widest)
        return count, {name: total.item() for name, total in sums.items()}

    @contextmanager
    def holding(self, weights: dict[str, Tensor]) -> Iterator[None]:
        """Give the model these weights for a while, and then its own again."""
        own = copy.deepcopy(self.model.state_dict())
        self.model.load_state_dict(own | weights)
        try:
            yield
        finally:
            self.model.load_state_dict(own)

    def averaged(self) -> AbstractContextManager:
        """Hold the moving average, if there is one."""
        return self.holding(self._average.weights) if self._average else nullcontext()

    def adopt_average(self) -> None:
        """Give the model the moving average for good, if there is one."""
        if self._average is not None:
            self.model.load_state_dict(self._average.weights, strict=False)

    def is_finite(self) -> bool:
        """Say whether all weights and statistics are finite."""
        weights = filter(torch.is_tensor, self.model.state_dict().values())
        return bool(torch.stack([tensor.isfinite().all() for tensor in weights]).all())

    def state_dict(self) -> dict[str, Any]:
        """Return what `resume` needs beyond the model's weights, which are saved `averaged`."""
        state = {"optimiser": self.optimiser.state_dict(), "scaler": self._scaler.state_dict()}
        if self._average is not None:
            state["unaveraged"] = copy.deepcopy(self._average.latest())
        return state

    def resume(self, weights: dict[str, Tensor], state: dict[str, Any], steps: int) -> None:
        """Go on from a checkpoint, at this engine's schedule after that many `steps`.

        The schedule is stepped there rather than loaded, as it may be longer than the run's was.
        """
        if self.schedule.last_epoch > steps:
            raise ValueError("This engine has gone beyond the checkpoint: resume with a new one")
        self.model.load_state_dict(weights)
        if self._average is not None:
            self._average.weights = copy.deepcopy(self._average.latest())
        self.model.load_state_dict(state.get("unaveraged", {}), strict=False)
        groups = self.optimiser.state_dict()["param_groups"]
        self.optimiser.load_state_dict(state["optimiser"] | {"param_groups": groups})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            for _ in range(steps - self.schedule.last_epoch):
                self.schedule.step()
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
