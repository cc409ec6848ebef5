"""How tables and plots group results, and what they call them."""

import re
from collections.abc import Callable, Hashable, Sequence

from ..protocol import Protocol
from ..results import Result
from .tables import code

NORM_NAMES = {"linf": "L∞", "l2": "L2"}


def same_subject(result: Result) -> Hashable:
    """Equal for results of one model, looking in one way, at the same labelled images."""
    views = describe_views(result.protocol)
    images = result.data["clean_digest"], result.labels_digest
    return result.model["name"], describe_model(result), views, images


def may_be_training_images(result: Result) -> bool:
    """Whether its images are neither known to be held out, nor marked as training images."""
    return not (result.data.get("held_out") or result.protocol.training_images)


def doubt_of_images(results: Sequence[Result], quote: Callable[[str], str]) -> list[str]:
    """Sentences that name the models that their images may flatter."""
    doubts = {
        "Nothing shows that the images were held out from the training of": [
            result for result in results if may_be_training_images(result)
        ],
        "The images chose the epoch of, and so flatter,": [
            result for result in results if result.data.get("chose_epoch")
        ],
    }
    return [
        f"{doubt} {', '.join(dict.fromkeys(quote(r.model['name']) for r in doubted))}."
        for doubt, doubted in doubts.items()
        if doubted
    ]


def notes(results: Sequence[Result]) -> list[str]:
    """The paragraphs of Markdown that qualify these results."""
    distinct = dict.fromkeys(note for result in results for note in result.notes)
    return [f"Note: {code(note)}" for note in distinct] + doubt_of_images(results, code)


def describe_model(result: Result) -> str:
    """What tells two models of one name apart: their digests and their crops."""
    model = result.model
    gaze = f" with gaze model {model['gaze'][:8]}" if "gaze" in model else ""
    return f"model {model['digest'][:8]}{gaze}, {describe_crop(result)}"


def describe_crop(result: Result) -> str:
    model = result.model
    ratio, interpolation = model.get("crop_ratio"), model.get("interpolation", "bilinear")
    parts = [
        model["preset"],
        f"ratio {ratio:g}" if ratio else "",
        "" if interpolation == "bilinear" else interpolation,
    ]
    return f"cropped to {model['size']} ({', '.join(filter(None, parts))})"


def describe_views(protocol: Protocol) -> str:
    fixations = {
        None: "",
        "center": "centre fixation",
        "five": "five fixed fixations",
        "scanpath": f"scanpaths of {protocol.fixation_count}",
        "oracle": "49-point oracle (upper bound)",
    }
    distance, when = protocol.viewing_distance, " first" if protocol.downsample_first else ""
    subsets = {
        None: "",
        "imagenet-a": "ImageNet-A's classes",
        "all": "not ImageNet-A's classes only",
    }
    parts = [
        "ON TRAINING IMAGES" if protocol.training_images else "",
        fixations[protocol.fixations],
        "" if distance is None else f"viewing distance {distance}",
        {None: "", True: "frozen noise", False: "no test noise"}[protocol.test_noise],
        "affine views" if protocol.affine_views else "",
        f"downsampled to {protocol.downsample}{when}" if protocol.downsample else "",
        subsets[protocol.class_subset],
        f"seed {protocol.seed}" if protocol.seed else "",
    ]
    return ", ".join(filter(None, parts))


def describe_attack(protocol: Protocol, transfer: bool = False, with_norm: bool = True) -> str:
    if attack := protocol.known_attack:
        name = f"{attack.title}-{protocol.steps}"
    else:
        name = re.sub(r"[^\w .=-]", "", str(protocol.attack))  # which is then safe in any format
    looking = ""
    if not transfer and not protocol.freeze_fixations:
        looking = "fixations chosen anew"
    elif not transfer and protocol.fixations == "scanpath":
        looking = "frozen scanpaths"
    parts = [
        name,
        NORM_NAMES[protocol.norm] if with_norm else "",
        "" if protocol.step_size is None else f"steps of {describe_budget(protocol.step_size)}",
        f"{protocol.queries} queries" if protocol.attack == "autoattack" else "",
        f"EOT-{protocol.eot}" if protocol.eot > 1 else "",
        "" if protocol.precision == "float32" else f"in {protocol.precision}",
        "straight-through" if protocol.straight_through else "",
        looking,
    ]
    return ", ".join(filter(None, parts))


def describe_budget(eps: float) -> str:
    """A decimal, or "8/255" if that is the shorter way to write it exactly."""
    levels, decimal = eps * 255, f"{eps:.6g}"
    is_whole = abs(levels - round(levels)) < 1e-9
    return f"{round(levels)}/255" if is_whole and float(decimal) != eps else decimal
