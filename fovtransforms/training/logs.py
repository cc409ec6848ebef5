"""Progress on the terminal, in JSON lines and in TensorBoard."""

import json
import math
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

from .._utils.extras import require
from .run_folder import LOG

_SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def format_scores(scores: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in scores.items())


class Logs:
    """The records of a run, from `step` on, out of `epochs` × `steps_per_epoch` steps.

    `keep_bytes` is the log's size at the checkpoint being resumed. What a killed job wrote after
    that is dropped, so that each step is recorded once.
    """

    def __init__(
        self,
        folder: Path,
        step: int,
        epochs: int,
        steps_per_epoch: int,
        keep_bytes: int,
        tensorboard: bool,
    ) -> None:
        self._epochs, self._steps_per_epoch = epochs, steps_per_epoch
        self._file = (folder / LOG).open("ab", buffering=0)
        self._file.truncate(min(keep_bytes, self.size()))
        self._board = _open_board(folder, step) if tensorboard else None
        self._first: tuple[float, int] | None = None
        self._printed = -math.inf

    def size(self) -> int:
        return self._file.seek(0, 2)

    def record(self, event: str, step: int, **values: Any) -> None:
        line = {"event": event, "step": step, "epoch": self._epoch(step), "time": time.time()}
        self._file.write(json.dumps(line | values).encode() + b"\n")
        if self._board is not None and event != "start":
            for name, value in values.items():
                self._board.add_scalar(f"{event}/{name}", value, step)

    def training(self, step: int, loss: float, lr: float, images_per_second: float) -> None:
        self.record("train", step, loss=loss, lr=lr, images_per_second=images_per_second)
        now, steps = time.monotonic(), self._epochs * self._steps_per_epoch
        # The pace is taken from the first report on, which leaves out compiling and warming up.
        first_time, first_step = self._first = self._first or (now, step)
        if now - self._printed < _SECONDS_BETWEEN_LINES and step < steps:
            return
        self._printed = now
        line = (
            f"epoch {self._epoch(step)}/{self._epochs}  step {step}/{steps}  loss {loss:.4f}  "
            f"{images_per_second:,.0f} images/s"
        )
        if step > first_step:
            left = (now - first_time) / (step - first_step) * (steps - step)
            line += f"  {timedelta(seconds=round(left))} left"
        say(line)

    def validation(self, step: int, scores: dict[str, float], is_best: bool) -> None:
        self.record("validation", step, **scores)
        mark = "  (best so far)" if is_best else ""
        say(f"epoch {self._epoch(step)}/{self._epochs}  validation {format_scores(scores)}{mark}")

    def flush(self) -> None:
        if self._board is not None:
            self._board.flush()

    def close(self) -> None:
        self._file.close()
        if self._board is not None:
            self._board.close()

    def _epoch(self, step: int) -> int:
        return math.ceil(step / self._steps_per_epoch)


def _open_board(folder: Path, step: int) -> Any:
    try:
        require("tensorboard", "train")
    except ImportError as error:
        say(f"Logging to {LOG} alone. {error}")
        return None
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)
