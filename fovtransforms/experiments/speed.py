"""Images per second. Weights and pixels are random, since speed does not depend on them."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from .._utils.distributed import join_ranks
from ..datasets import imagenet_classes
from ..evaluation.engine.session import computing_in
from ..evaluation.protocol import Fixations
from ..models import Classifier, GazeModel, use_scanpaths
from ..training import Classification, Engine
from .cells import Value
from .jobs import Job, Model
from .study import Study

_WARM_UP, _ROUNDS = 2, 5


@dataclass(frozen=True)
class Speed:
    """One rank's rate at the study's batch size: the median of five steps, and their range."""

    model: Model
    training: bool = False
    fixations: Fixations = "center"
    predicted: int = 0  # the length of a scanpath, which replaces `fixations`

    @property
    def needs(self) -> Sequence[Job]:
        return []

    def value(self, study: Study) -> Value:
        if self not in study.rates:
            study.rates[self] = self._time(study)
        rates = study.rates[self]
        return Value(statistics.median(rates), min(rates), max(rates))

    def _time(self, study: Study) -> list[float]:
        with join_ranks(study.device) as device:
            step, rates = self._step(study, device), []
            for _ in range(_WARM_UP + _ROUNDS):
                start = time.perf_counter()
                step().sum().item()  # which waits for a GPU
                rates.append(study.batch_size / (time.perf_counter() - start))
        return rates[_WARM_UP:]

    def _step(self, study: Study, device: torch.device) -> Callable[[], torch.Tensor]:
        settings = study.scale.settings(self.model)
        config = replace(
            settings.model, classes=tuple(imagenet_classes()), fixations=self.fixations
        )
        model = Classifier(config)
        images = torch.rand(study.batch_size, 3, config.size, config.size, device=device)
        if self.training:
            schedule = settings.optimisation.build(model.parameters(), steps_per_epoch=100_000)
            engine = Engine(Classification(model, settings.eps), schedule, device, study.options)
            labels = torch.randint(len(config.classes), [len(images)], device=device)
            return partial(engine.step, (images, labels))
        if self.predicted:
            use_scanpaths(model, GazeModel.on(model), self.predicted)
        model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        model.eval().requires_grad_(False)

        def test() -> torch.Tensor:
            with computing_in("float32", device):
                return model(images)

        return test


@dataclass(frozen=True)
class Slowdown:
    """How many times slower one `Speed` is than another. Its range spans the extremes of both."""

    speed: Speed
    baseline: Speed

    @property
    def needs(self) -> Sequence[Job]:
        return []

    def value(self, study: Study) -> Value:
        own, base = self.speed.value(study), self.baseline.value(study)
        return Value(base.value / own.value, base.low / own.high, base.high / own.low)


def describe_timing(study: Study) -> str:
    with join_ranks(study.device) as device:
        on_gpu = device.type == "cuda"
    hardware = torch.cuda.get_device_name(device) if on_gpu else device.type.upper()
    precision = study.options.precision
    if precision == "auto":
        precision = "16 bits" if on_gpu else "float32"
    compiled = ", compiled," if study.options.compile else ""
    return (
        f"Timed on one {hardware} in batches of {study.batch_size}: training in {precision}"
        f"{compiled} and testing in float32."
    )
