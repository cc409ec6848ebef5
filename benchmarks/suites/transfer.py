"""A transfer matrix of five targets, beside the one attack and five passes that it needs."""

import itertools
from argparse import Namespace
from dataclasses import replace
from functools import partial

import torch
from timing import Builder, Case, Race

from fovtransforms import attacks
from fovtransforms.datasets import make_loader, open_samples
from fovtransforms.evaluation import Protocol, evaluate, evaluate_transfer

from .inputs import batch_size, classifier, for_inference, model_side, photographs

_TARGETS, _EPS, _STEPS = 5, 8 / 255, 10


def _race(options: Namespace, backbone: str, side: int, batch: int, batches: int) -> Race:
    samples = open_samples(photographs(options, batch * batches)).select(slice(batch * batches))
    # The folders' own labels will do, since speed does not depend on them.
    classes = (*samples.classes, *map(str, range(len(samples.classes), 1000)))
    surrogate, *targets = (classifier(options, backbone, size=side) for _ in range(1 + _TARGETS))
    for model in (surrogate, *targets):
        model.config = replace(model.config, classes=classes)
        for_inference(model, options)
    job = {"batch_size": batch, "device": options.device.type, "workers": 0, "progress": False}
    output = options.scratch / f"transfer-{backbone}"
    for target in targets:  # The clean passes are made once, however many attacks follow.
        evaluate(target, samples, Protocol(), output, **job)
    named = {str(number): target for number, target in enumerate(targets)}
    budgets = (_EPS + 1e-9 * call for call in itertools.count())  # so that nothing is reused

    def matrix() -> None:
        protocol = Protocol(attack="pgd", budgets=(next(budgets),), steps=_STEPS)
        evaluate_transfer(surrogate, named, samples, protocol, output, **job)

    loader = make_loader(
        samples, batch_size=batch, train=False, size=side, workers=0, device=options.device
    )

    @torch.no_grad()
    def bare() -> None:
        for images, labels in loader:
            attacked = attacks.pgd(surrogate, images / 255, labels, _EPS, _STEPS)
            for target in targets:
                target(attacked).argmax(1).tolist()

    case = Case(f"{backbone} at {side}", matrix, len(samples), ("one attack, five passes", bare))
    detail = (
        f"PGD-{_STEPS}, for each of {len(samples)} images. Both decode them; `evaluate_transfer` "
        "also copies and digests the six models, and writes the results."
    )
    return Race("transfer", detail, [case])


def races(options: Namespace) -> list[Builder]:
    small = "wideresnet-10-1", 32, batch_size(options, 32, 500), 1 if options.quick else 4
    large = "resnet18", model_side(options), batch_size(options, 4, 128), 8 if options.on_gpu else 6
    return [
        partial(_race, options, *size) for size in ([small] if options.quick else [small, large])
    ]
