"""The one training loop, which every kind of model goes through."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..datasets import Data
from ..models.checkpoints import describe
from .engine import Engine
from .epochs import Epochs
from .loader_checks import check_loaders, say_if_trained_on
from .progress import Progress
from .recorded_splits import images_of, record_training_images
from .run import Batches, Run
from .run_folder import RunFolder, require_same_on_all_ranks


def train(
    engine: Engine,
    loader: Batches,
    *,
    epochs: int,
    output: str | Path,
    settings: dict[str, Any],
    validation: Batches = (),
    test: Batches | None = None,
    seed: int = 0,
    steps_per_epoch: int | None = None,
    keep_best: bool = True,
    training_data: Data | None = None,
    after_step: Callable[[int], None] | None = None,
) -> dict[str, Any]:
    """Train into the folder `output`, or resume the run that is there. Call it on every rank.

    Args:
        engine: The objective, with a schedule for all of `epochs` that has taken no step.
        loader: Any iterable of this rank's batches, on any device. Each is a tuple or a dict of
            tensors or arrays, with a row for each sample. The epoch is passed to any `set_epoch` of
            the loader, its sampler or its data set, and to FFCV's `next_epoch`. Resuming reads past
            the batches that are done, unless there is a `set_epoch(epoch, start_step)`.
        epochs: In all. A run that has had fewer goes on, from that point of the longer schedule.
        output: The run folder.
        settings: Plain data that defines the run: a folder whose run has others is refused.
        validation, test: This rank's share of the held-out batches.
        seed: With the step and the rank, it seeds torch before each batch is fetched.
        steps_per_epoch: By default the loader's length, or else a count of one pass, on the rank
            that has most. A rank whose loader ends sooner goes over it again.
        keep_best: Keep the weights that validate best, as best.pt. The images that chose them are
            recorded in the model's `chosen_on`, if the loader says which they are.
        training_data: The images that `loader` reads, as anything that `datasets.open_samples`
            takes. They are recorded in the model's `trained_on`, so that evaluation leaves them
            out. A loader from `make_loader`, or a `DataLoader` over torchvision's folders, says
            this itself. For any other, the model records that its images are not known.
        after_step: Called on every rank with the count of steps so far, before any checkpoint holds
            that step, so a resumed run may repeat a call but never misses one.

    Returns:
        What it writes to results.json: for the "last" and any "best" checkpoint, the epoch and the
        scores on `validation` and `test`, as those are now. The model is left with the best
        weights, or else the last.

    Raises:
        TrainingError: The folder cannot be used, or the loss or the weights stop being finite.
        ValueError: There are no batches, a held-out loader would drop samples, or a loader has the
            model's classes in another order.
    """
    describe(engine.model)  # a model that cannot be saved fails now, not after an epoch
    check_loaders(engine.model, loader, validation, test)
    require_same_on_all_ranks({"epochs": epochs, "steps per epoch": steps_per_epoch})
    batches = Epochs(loader, steps_per_epoch, seed, engine.device)
    if epochs < 1 or batches.steps < 1:
        raise ValueError(f"Nothing to train: {epochs} epochs of {batches.steps} steps")
    record_training_images(engine.model, loader, training_data)

    with ExitStack() as cleanup:
        folder = RunFolder(output, settings, engine.options.extend)
        cleanup.callback(folder.release)
        run = Run(engine, folder, Progress(epochs, batches.steps), validation, seed, keep_best)
        run.open(loader, cleanup)
        say_if_trained_on(engine.model, run.validation_images, "validation")
        say_if_trained_on(engine.model, images_of(test), "test")
        while not run.progress.finished:
            run.train_epoch(batches, after_step)
            run.validate()
        return run.finish(test)
