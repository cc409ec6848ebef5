"""What each fixation policy costs, beside a plain forward pass of the ImageNet model."""

from argparse import Namespace
from functools import partial

from timing import Builder, Case, Race

from fovtransforms.models import Classifier, GazeModel, use_scanpaths
from fovtransforms.models.fixations import POLICIES

from .inputs import classifier, for_inference, model_side, random_images


def _race(options: Namespace) -> Race:
    def model(front_end: str, fixations: str = "five") -> Classifier:
        settings = {"front_end": front_end, "noise_std": 0.125 if front_end == "rblur" else 0.0}
        return classifier(options, options.backbone, fixations=fixations, **settings)

    def predicting(front_end: str, count: int, shared: bool = True) -> Classifier:
        viewer = model(front_end)
        return use_scanpaths(viewer, GazeModel.on(viewer if shared else model(front_end)), count)

    names = {"center": "centre", "five": "five fixed"}
    models = {f"R-Blur, {names.get(name, name)}": model("rblur", name) for name in POLICIES} | {
        "R-Blur, one predicted": predicting("rblur", 1),
        "R-Blur, five predicted": predicting("rblur", 5),
        "R-Warp, five predicted": predicting("rwarp", 5),
        "R-Blur, five predicted by another trunk": predicting("rblur", 5, shared=False),
    }
    images = random_images(options, 2, 256)
    floor = "a plain pass", partial(for_inference(model("none"), options), images)
    cases = [
        Case(name, partial(for_inference(viewer, options), images), len(images), floor)
        for name, viewer in models.items()
    ]
    return Race("fixations", f"{options.backbone} at {model_side(options)}.", cases, steady=True)


def races(options: Namespace) -> list[Builder]:
    return [partial(_race, options)]
