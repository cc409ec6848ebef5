"""Progress on the terminal, in JSON lines, in TensorBoard and for a callback."""

import json
import math
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from .._utils.distributed import rank
from .._utils.extras import require
from .progress import Progress
from .run_folder import LOG

Callback = Callable[[dict[str, Any]], object]

_SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def announce(message: str) -> None:
    """Say what every rank knows, once."""
    if rank() == 0:
        say(message)


def format_scores(scores: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in scores.items())


class Logs:
    """The records of a run, each at the step that `progress` has reached.

    What a killed job wrote after its checkpoint is dropped, so that each step is recorded once.
    """

    def __init__(
        self, folder: Path, progress: Progress, tensorboard: bool, callback: Callback | None
    ) -> None:
        self._progress, self._callback = progress, callback
        self._file = (folder / LOG).open("ab", buffering=0)
        self._file.truncate(min(progress.log_bytes, self.size()))
        self._board = _open_board(folder, progress.step) if tensorboard else None
        self._first: tuple[float, int] | None = None
        self._printed = -math.inf

    def size(self) -> int:
        return self._file.seek(0, 2)

    def record(self, event: str, values: dict[str, Any], **labels: Any) -> None:
        """Log `values`. `labels` describe them, and may replace the step and the epoch."""
        step, epoch = self._progress.step, self._progress.current_epoch
        line = {"event": event, "step": step, "epoch": epoch, "time": time.time()} | labels
        self._file.write(json.dumps(line | values).encode() + b"\n")
        if self._board is not None and event != "start":
            for name, value in values.items():
                self._board.add_scalar(f"{event}/{name}", value, line["step"])
        if self._callback is not None:
            self._callback(line | values)

    def training(self, loss: float, lr: float, images_per_second: float) -> None:
        self.record("train", {"loss": loss, "lr": lr, "images_per_second": images_per_second})
        now, step, left = time.monotonic(), self._progress.step, self._progress.steps_left
        # The pace is taken from the first report on, which leaves out compiling and warming up.
        first_time, first_step = self._first = self._first or (now, step)
        if now - self._printed < _SECONDS_BETWEEN_LINES and left:
            return
        self._printed = now
        line = (
            f"{self._epoch()}  step {step}/{step + left}  loss {loss:.4f}  "
            f"{images_per_second:,.0f} images/s"
        )
        if step > first_step:
            seconds = (now - first_time) / (step - first_step) * left
            line += f"  {timedelta(seconds=round(seconds))} left"
        say(line)

    def validation(self, scores: dict[str, float], is_best: bool) -> None:
        self.record("validation", scores)
        mark = "  (best so far)" if is_best else ""
        say(f"{self._epoch()}  validation {format_scores(scores)}{mark}")

    def test(self, checkpoint: str, step: int, epoch: int, scores: dict[str, float]) -> None:
        self.record("test", scores, step=step, epoch=epoch, checkpoint=checkpoint)
        say(f"{checkpoint} (epoch {epoch})  test {format_scores(scores)}")

    def flush(self) -> None:
        if self._board is not None:
            self._board.flush()

    def close(self) -> None:
        self._file.close()
        if self._board is not None:
            self._board.close()

    def _epoch(self) -> str:
        return f"epoch {self._progress.current_epoch}/{self._progress.epochs}"


def _open_board(folder: Path, step: int) -> Any:
    try:
        require("tensorboard", "train")
    except ImportError as error:
        say(f"Logging to {LOG} alone. {error}")
        return None
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)
