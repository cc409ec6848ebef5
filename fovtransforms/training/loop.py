"""The one training loop: epochs, validation, checkpoints and resuming."""

import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from .._utils.distributed import TrainingError, from_rank_zero, gather, rank, world_size
from ..models.checkpoints import BEST, LAST, kind_of, read_checkpoint, save
from .engine import Engine
from .logs import Logs, format_scores, say
from .run_folder import RESULTS, RunFolder, require_same_on_all_ranks

Batches = Iterable[Sequence[Tensor]]


class Epochs(Protocol):
    """Training batches, as from `make_loader`: as many on each rank, and fixed by `set_epoch`."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Sequence[Tensor]]: ...
    def set_epoch(self, epoch: int, start_step: int = 0) -> None: ...


def train(
    engine: Engine,
    loader: Epochs,
    *,
    epochs: int,
    output: str | Path,
    settings: dict[str, Any],
    validation: Batches = (),
    test: Batches | None = None,
    seed: int = 0,
    after_step: Callable[[int], None] | None = None,
) -> dict[str, Any]:
    """Train into the folder `output`, or resume the run that is there. Call it on every rank.

    `settings` is plain data that says what defines the run: a folder whose run has others is
    refused. Torch's generators are seeded before each step from `seed`, the step and the rank, so
    a resumed run draws what an unbroken one would. Every rank calls `after_step` with the count of
    steps so far, before any checkpoint holds that step, so a resumed run may repeat a call but
    never misses one.

    Returns what it writes to results.json: for the "last" and "best" checkpoints, the epoch and
    the scores on `validation` and `test`. The model is left with the best weights, or the last if
    there was nothing to validate on.

    Raises:
        TrainingError: The folder cannot be used, or the loss or the weights stop being finite.
    """
    kind_of(engine.model)  # a model that cannot be saved fails now, not after an epoch
    require_same_on_all_ranks({"epochs": epochs, "steps per epoch": len(loader)})
    with ExitStack() as cleanup:
        folder = RunFolder(output, settings)
        cleanup.callback(folder.release)
        run = _Run(engine, folder, epochs, len(loader), seed)
        if run.logs is not None:
            cleanup.callback(run.logs.close)
        while run.progress.step < epochs * len(loader):
            run.train_epoch(loader, after_step)
            run.validate(validation)
        return run.finish(test)


@dataclass
class _Progress:
    """Checkpoints store these fields, so never rename one."""

    step: int = 0
    scores: dict[str, float] = field(default_factory=dict)
    best_step: int = 0
    best_scores: dict[str, float] = field(default_factory=dict)
    log_bytes: int = 0


class _Run:
    """A job in progress. Only rank 0 has `logs`, and only it touches the folder."""

    def __init__(
        self, engine: Engine, folder: RunFolder, epochs: int, steps_per_epoch: int, seed: int
    ) -> None:
        if epochs < 1 or steps_per_epoch < 1:
            raise ValueError(f"Nothing to train: {epochs} epochs of {steps_per_epoch} steps")
        self.engine, self.folder, self.seed = engine, folder, seed
        self.steps_per_epoch = steps_per_epoch
        self.progress = _Progress()
        self.saved_at, self.saved_step = time.monotonic(), 0
        if checkpoint := from_rank_zero(folder.claim):
            engine.model.load_state_dict(checkpoint["weights"])
            engine.load_state_dict(checkpoint["training"])
            self.progress = _Progress(**checkpoint["progress"])
            self.saved_step = self.progress.step

        self.logs: Logs | None = None
        if rank() == 0:
            self._save_if_best()  # the job may have been killed between its two checkpoints
            self._start_logs(epochs)

    def _start_logs(self, epochs: int) -> None:
        step, steps = self.progress.step, epochs * self.steps_per_epoch
        if step == steps:
            say(f"{self.folder.path} has already been trained")
            return
        options, dtype = self.engine.options, str(self.engine.dtype).removeprefix("torch.")
        kept = self.progress.log_bytes
        self.logs = Logs(
            self.folder.path, step, epochs, self.steps_per_epoch, kept, options.tensorboard
        )
        machines = {"ranks": world_size(), "device": self.engine.device.type, "precision": dtype}
        self.logs.record("start", step, torch=torch.__version__, **asdict(options) | machines)
        say(
            f"{'Resuming' if step else 'Starting'} {self.folder.path} at step {step} of {steps}, "
            f"on {world_size()} × {self.engine.device.type} in {dtype}"
        )

    def train_epoch(self, loader: Epochs, after_step: Callable[[int], None] | None) -> None:
        """Take the steps that are left of the current epoch."""
        engine, progress = self.engine, self.progress
        epoch, done = divmod(progress.step, self.steps_per_epoch)
        start, end = progress.step, (epoch + 1) * self.steps_per_epoch
        log_every = engine.options.log_every or (50 if engine.device.type == "cuda" else 1)
        loader.set_epoch(epoch, done)

        losses, images, since = [], 0, time.monotonic()
        for batch in loader:
            self._seed_step()
            lr = float(engine.optimiser.param_groups[0]["lr"])
            losses.append(engine.step(batch))
            images += len(batch[0])
            progress.step += 1
            if after_step is not None:
                after_step(progress.step)
            if progress.step % log_every == 0 or progress.step in (1, end):
                loss, images = self._check_loss(losses, images)
                now = time.monotonic()
                if self.logs is not None:
                    self.logs.training(progress.step, loss, lr, images / (now - since))
                losses, images, since = [], 0, now
                due = now - self.saved_at >= 60 * engine.options.checkpoint_minutes
                if due and progress.step < end:  # at the end, validation comes first
                    self._save()
        if progress.step != end:
            raise TrainingError(
                f"The loader gave {progress.step - start} batches, not {end - start}"
            )

    def validate(self, batches: Batches) -> None:
        """Score the model, and save it."""
        progress = self.progress
        progress.scores = self.engine.score(batches)
        if not all(map(math.isfinite, progress.scores.values())):
            raise self._diverged(f"Validation gave {format_scores(progress.scores)}")
        is_best = _merit(progress.scores) > _merit(progress.best_scores)
        if is_best:
            progress.best_step, progress.best_scores = progress.step, progress.scores
        if self.logs is not None and progress.scores:
            self.logs.validation(progress.step, progress.scores, is_best)
        from_rank_zero(self._save)  # so that a failure stops every rank with the same message

    def finish(self, test: Batches | None) -> dict[str, Any]:
        """Score the last and best weights on `test`, unless an earlier job has."""
        progress, path = self.progress, self.folder.path
        stored = from_rank_zero(lambda: (path / RESULTS).exists() and (path / RESULTS).read_bytes())

        def result(step: int, scores: dict[str, float]) -> dict[str, Any]:
            tested = {} if test is None or stored else self.engine.score(test)
            return {"epoch": step // self.steps_per_epoch, "validation": scores, "test": tested}

        results = {"last": result(progress.step, progress.scores)}
        if progress.best_step == progress.step:
            results["best"] = results["last"]
        elif progress.best_step:
            best = from_rank_zero(lambda: read_checkpoint(path / BEST))
            self.engine.model.load_state_dict(best["weights"])
            results["best"] = result(progress.best_step, progress.best_scores)
        if stored:
            results = json.loads(stored)
        if rank() == 0:
            self.folder.write(RESULTS, results)
            for name, entry in results.items():
                if entry["test"]:
                    say(f"{name}.pt (epoch {entry['epoch']})  test {format_scores(entry['test'])}")
        return results

    def _seed_step(self) -> None:
        entropy = np.random.SeedSequence([self.seed, self.progress.step, rank()])
        seed = int(entropy.generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.engine.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _check_loss(self, losses: list[Tensor], images: int) -> tuple[float, int]:
        """Return the mean loss and the count of images over all ranks, which stop together."""
        shares = gather((torch.stack(losses).mean().item(), images))
        images = sum(count for _, count in shares)
        loss = sum(mean * count for mean, count in shares) / images
        if not math.isfinite(loss):
            raise self._diverged(f"The loss became {loss}")
        return loss, images

    def _diverged(self, what: str) -> TrainingError:
        spared = f"{self.folder.path / LAST} keeps step {self.saved_step}"
        return TrainingError(
            f"{what} by step {self.progress.step}. "
            + (f"{spared}. " if self.saved_step and rank() == 0 else "")
            + "A lower learning rate or a wider precision may help"
        )

    def _save(self) -> None:
        if self.logs is None:
            return
        if not self.engine.is_finite():  # a finite loss can still have an infinite gradient
            raise self._diverged("The weights stopped being finite")
        self.logs.flush()
        self.progress.log_bytes = self.logs.size()
        state = {"training": self.engine.state_dict(), "progress": asdict(self.progress)}
        save(self.engine.model, self.folder.path / LAST, settings=self.folder.settings, **state)
        self._save_if_best()
        self.saved_at, self.saved_step = time.monotonic(), self.progress.step

    def _save_if_best(self) -> None:
        if self.progress.step and self.progress.best_step == self.progress.step:
            extras = {"settings": self.folder.settings, "progress": asdict(self.progress)}
            save(self.engine.model, self.folder.path / BEST, **extras)


def _merit(scores: dict[str, float]) -> float:
    return next(iter(scores.values()), -math.inf)
