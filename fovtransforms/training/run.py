"""A job in progress: its epochs, validation, checkpoints and resuming."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from .._utils.distributed import TrainingError, from_rank_zero, gather, rank, world_size
from ..models.checkpoints import BEST, LAST, read_checkpoint, save
from .engine import Engine
from .epochs import Epochs, seed_step
from .logs import Logs, announce, format_scores
from .progress import Progress
from .recorded_splits import images_of, record_choice, record_split
from .run_folder import RESULTS, RunFolder

Batches = Iterable[Any]


class Run:
    """One job's work on a run. Only rank 0 has `logs`, and only it touches the folder."""

    def __init__(
        self,
        engine: Engine,
        folder: RunFolder,
        progress: Progress,
        validation: Batches,
        seed: int,
        keep_best: bool,
    ) -> None:
        self.engine, self.folder, self.progress = engine, folder, progress
        self.validation, self.seed, self.keep_best = validation, seed, keep_best
        self.validation_images = images_of(validation)
        self.logs: Logs | None = None
        self.split: dict[str, Any] | None = None
        self.saved_at, self.saved_step, self.has_stepped = time.monotonic(), 0, False

    def open(self, loader: Batches, cleanup: ExitStack) -> None:
        """Take the folder, and pick up where any earlier job left off."""
        engine, options = self.engine, self.engine.options
        checkpoint = from_rank_zero(self.folder.claim)
        self.split = record_split(engine.model, loader, self.validation, checkpoint)
        if checkpoint:
            self.progress = self.progress.resumed_from(checkpoint["progress"], options.extend)
            self.saved_step = self.progress.step
            engine.resume(checkpoint["weights"], checkpoint["training"], self.progress.position)
        if rank() == 0:
            self.logs = Logs(self.folder.path, self.progress, options.tensorboard, options.callback)
            cleanup.callback(self.logs.close)
            self._report_start(self.logs)
        if checkpoint:
            self._score_again()

    def _report_start(self, logs: Logs) -> None:
        progress, engine, path = self.progress, self.engine, self.folder.path
        if progress.finished:
            announce(f"{path} has already been trained")
            return
        self.folder.begin()
        dtype = str(engine.dtype).removeprefix("torch.")
        job = {name: value for name, value in vars(engine.options).items() if name != "callback"}
        job |= {"ranks": world_size(), "device": engine.device.type, "precision": dtype}
        logs.record("start", {"torch": torch.__version__} | job)
        announce(
            f"{'Resuming' if progress.step else 'Starting'} {path} at step {progress.step} of "
            f"{progress.step + progress.steps_left}, on {world_size()} × {engine.device.type} in "
            f"{dtype}"
        )

    def _score_again(self) -> None:
        """Renew the stored scores, as the validation images may have changed since."""
        progress, before = self.progress, replace(self.progress)
        if progress.best_step != progress.step and not from_rank_zero(self._has_best):
            progress.best_step, progress.best_scores = 0, {}
        if progress.best_step not in (0, progress.step):
            with self.engine.holding(self._best_weights()):
                progress.best_scores = self._score(self.validation, progress.best_step)
                if not progress.finished:  # so that it knows the images of the whole run
                    from_rank_zero(self._save_best)
        if progress.finished or progress.best_step == progress.step:
            self._score_latest()
        # The job may also have been killed between its two checkpoints.
        changed = progress.finished and progress != before
        from_rank_zero(self._save if changed else self._save_if_best)

    def train_epoch(self, batches: Epochs, after_step: Callable[[int], None] | None) -> None:
        """Take the steps that are left of the current epoch."""
        engine, progress = self.engine, self.progress
        log_every = engine.options.log_every or (50 if engine.device.type == "cuda" else 1)
        losses, images, since = [], 0, time.monotonic()
        for batch in batches.batches(progress.epoch, progress.batch):
            if not self.has_stepped:
                engine.objective.check(*batch)
                self.has_stepped = True
            lr = float(engine.optimiser.param_groups[0]["lr"])
            losses.append(engine.step(batch))
            images += len(batch[0])
            progress.step += 1
            progress.batch += 1
            if after_step is not None:
                after_step(progress.position)
            is_last = progress.batch == batches.steps
            if progress.step % log_every == 0 or progress.step == 1 or is_last:
                loss, images = self._check_loss(losses, images)
                now = time.monotonic()
                if self.logs is not None:
                    self.logs.training(loss, lr, images / (now - since))
                losses, images, since = [], 0, now
                due = now - self.saved_at >= 60 * engine.options.checkpoint_minutes
                if due and not is_last:  # at the end, validation comes first
                    self._save()

    def validate(self) -> None:
        """Score the model, and save it."""
        progress = self.progress
        try:
            is_best = self._score_latest()
        except TrainingError:
            raise
        except (Exception, KeyboardInterrupt):  # The epoch is sound, and the next job validates it.
            self._save()
            raise
        if self.logs is not None and progress.scores:
            self.logs.validation(progress.scores, is_best)
        progress.epoch, progress.batch = progress.epoch + 1, 0
        from_rank_zero(self._save)  # so that a failure stops every rank with the same message

    def _score_latest(self) -> bool:
        """Validate the latest weights, and say whether they are the best."""
        progress = self.progress
        with self.engine.averaged():
            progress.scores = self._score(self.validation, progress.step)
        is_best = self.keep_best and _merit(progress.scores) > _merit(progress.best_scores)
        # With nothing left to validate on, an old best.pt must not hide the newer weights.
        if (
            is_best
            or progress.best_step == progress.step
            or (progress.best_step and not progress.scores)
        ):
            progress.best_step, progress.best_epoch = progress.step, progress.current_epoch
            progress.best_scores = progress.scores
        return is_best

    def finish(self, test: Batches | None) -> dict[str, Any]:
        """Score the last and the best weights on `test`."""
        progress = self.progress

        def result(
            name: str, step: int, epoch: int, validation: dict[str, float]
        ) -> dict[str, Any]:
            tested = {} if test is None else self._score(test, step)
            if self.logs is not None and tested:
                self.logs.test(name, step, epoch, tested)
            return {"epoch": epoch, "validation": validation, "test": tested}

        self.engine.adopt_average()
        results = {"last": result(LAST, progress.step, progress.epoch, progress.scores)}
        if progress.best_step == progress.step:
            results["best"] = results["last"]
        elif progress.best_step:
            self.engine.model.load_state_dict(self._best_weights())
            best = progress.best_step, progress.best_epoch, progress.best_scores
            results["best"] = result(BEST, *best)
        if progress.best_step:
            record_choice(self.engine.model, self.validation_images)
        from_rank_zero(lambda: self.folder.write(RESULTS, results))
        return results

    def _score(self, batches: Batches, step: int) -> dict[str, float]:
        seed_step(self.seed + 1, step, self.engine.device)  # for an objective that draws
        scores = self.engine.score(batches)
        if spoilt := {name: value for name, value in scores.items() if not math.isfinite(value)}:
            raise self._diverged(f"The held-out images gave {format_scores(spoilt)}")
        return scores

    def _has_best(self) -> bool:
        return (self.folder.path / BEST).exists()

    def _best_weights(self) -> dict[str, Tensor]:
        return from_rank_zero(lambda: read_checkpoint(self.folder.path / BEST)["weights"])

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
        state = {"training": self.engine.state_dict(), "split": self.split}
        with self.engine.averaged():
            save(self.engine.model, self.folder.path / LAST, **self._description(), **state)
        self._save_if_best()
        self.saved_at, self.saved_step = time.monotonic(), self.progress.step

    def _save_if_best(self) -> None:
        if self.progress.best_step == self.progress.step:
            with self.engine.averaged():
                self._save_best()

    def _save_best(self) -> None:
        model: Any = self.engine.model
        earlier = getattr(model, "chosen_on", None)
        record_choice(model, self.validation_images)
        try:
            save(model, self.folder.path / BEST, **self._description())
        finally:
            model.chosen_on = earlier  # These images have no say in last.pt.

    def _description(self) -> dict[str, Any]:
        return {"settings": self.folder.settings, "progress": asdict(self.progress)}


def _merit(scores: dict[str, float]) -> float:
    return next(iter(scores.values()), -math.inf)
