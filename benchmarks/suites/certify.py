"""What CERTIFY adds to the forward passes that it needs."""

from argparse import Namespace
from functools import partial

import torch
from timing import Builder, Case, Race

from fovtransforms.evaluation import certify

from .inputs import batch_size, classifier, for_inference

_SELECTION_DRAWS = 100
_SMALL, _SIDE = "wideresnet-10-1", 32


def _race(options: Namespace) -> Race:
    chunk = batch_size(options, 100, 100 if options.quick else 1000)
    samples = chunk * (1 if options.quick else 20 if options.on_gpu else 3)
    image = torch.rand(1, 3, _SIDE, _SIDE, device=options.device)
    draws = _SELECTION_DRAWS + samples
    chunks = [
        part for n in (_SELECTION_DRAWS, samples) for part in image.repeat(n, 1, 1, 1).split(chunk)
    ]

    def case(name: str, **settings: object) -> Case:
        model = for_inference(classifier(options, _SMALL, size=_SIDE, **settings), options)
        ours = partial(certify, model, image, 0.125, samples, batch_size=chunk)
        return Case(name, ours, draws, ("its passes", lambda: [model(part) for part in chunks]))

    cases = [case("plain"), case("R-Blur, centre", front_end="rblur", fixations="center")]
    detail = f"For each draw. A small model, {_SMALL} at {_SIDE}, shows the overhead at its worst."
    return Race("certify", detail, cases)


def races(options: Namespace) -> list[Builder]:
    return [partial(_race, options)]
