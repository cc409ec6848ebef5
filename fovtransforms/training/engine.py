"""One training step and one pass of scoring, with the options that make them fast."""

import copy
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LRScheduler

from .._utils.checks import check_choice
from .._utils.distributed import adopt_buffers_of_rank_zero, from_every_rank, world_size
from .._utils.foreign_batches import each_sample_once
from .logs import Callback
from .moving_average import MovingAverage
from .objectives import Objective

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class Options:
    """How a job uses its machines. Unlike settings, these may change when it resumes.

    Attributes:
        precision: "float32", "bfloat16" or "float16". "auto" is bfloat16 on a GPU that has it,
            float16 on others, and float32 on a CPU.
        compile: Whether to run the model through `torch.compile`.
        accumulate: The pieces into which a rank cuts its share of a batch, to save memory.
        checkpoint_minutes: The time between checkpoints. Each epoch also ends with one.
        log_every: The steps between reports. By default 50 on a GPU, which must wait for each, and
            otherwise 1.
        tensorboard: Whether to log to TensorBoard too, if it is installed.
        callback: Is called on rank 0 with each line of `log.jsonl`, as a dict.
        extend: Whether a run may be given more epochs than it began with.
        find_unused_parameters: Set it on several ranks if the loss skips some of the weights.

    Raises:
        ValueError: For another precision, a count below 1, or a negative time.
    """

    precision: str = "auto"
    compile: bool = False
    accumulate: int = 1
    checkpoint_minutes: float = 5.0
    log_every: int | None = None
    tensorboard: bool = True
    callback: Callback | None = None
    extend: bool = True
    find_unused_parameters: bool = False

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
    """An objective with its optimiser, on a device. `train` drives it.

    It takes care of mixed precision, accumulation, and the gradients of several ranks.

    Args:
        objective: The model and its loss, which are moved to `device`.
        schedule: A scheduler of the learning rate, which has the optimiser. It is stepped after
            every batch.
        device: As from `join_ranks`.
        options: How the job uses its machines.
        ema: A decay such as 0.999, to keep a moving average of the weights. `train` validates and
            saves that in their place.

    Raises:
        ValueError: If `ema` is negative, or 1 or more.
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
        """Update the weights once, without waiting for the device.

        Args:
            batch: The objective's arguments: tensors on the device, with a row for each sample.

        Returns:
            This rank's mean loss, as a tensor with no dimensions.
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
        """Score the model on held-out images, in evaluation mode. Call it on every rank.

        Args:
            batches: This rank's share, on any device, in any form that `train` takes.

        Returns:
            The mean of each of the objective's measures, over all ranks' samples.

        Raises:
            ValueError: If the loader drops samples, or a measure lacks a value for each sample.
        """
        adopt_buffers_of_rank_zero(self.objective)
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
                    if values.numel() != len(piece[0]):
                        raise ValueError(
                            f"The measure {name!r} needs a value for each of {len(piece[0])} "
                            f"samples, not the shape {list(values.shape)}"
                        )
                    sums[name] += values.sum(dtype=self._widest)
        return count, {name: total.item() for name, total in sums.items()}

    @contextmanager
    def holding(self, weights: dict[str, Tensor]) -> Iterator[None]:
        """Give the model other weights within a `with` block, and then its own again.

        Args:
            weights: All or some of the entries of its state dict.
        """
        own = copy.deepcopy(self.model.state_dict())
        self.model.load_state_dict(own | weights)
        try:
            yield
        finally:
            self.model.load_state_dict(own)

    def averaged(self) -> AbstractContextManager:
        """Give the model its moving average, if there is one, within a `with` block."""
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
        """Go on from a checkpoint.

        The schedule is stepped to its place rather than loaded, as it may be longer than the run's
        was.

        Args:
            weights: The model's saved state dict.
            state: What `state_dict` gave.
            steps: How many steps of this engine's schedule are behind it.

        Raises:
            ValueError: If this engine has already taken more.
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
