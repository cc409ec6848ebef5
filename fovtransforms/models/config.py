"""The description of a classifier, which its checkpoint stores beside the weights."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from .._utils.checks import check_amount, check_choice, check_count
from ..datasets.loading.crops import Crop, Interpolation
from ..functional._rblur import check_viewing_distance
from .fixations import POLICIES

Preset = Literal["short-side", "margin", "squash"]


@dataclass(frozen=True)
class ClassifierConfig:
    """What a `Classifier` is built from. A checkpoint stores these fields beside the weights.

    `fixations`, `viewing_distance`, `test_noise` and `affine_views` act in evaluation only, so they
    can be changed without training again.

    Attributes:
        classes: The name of each logit.
        backbone: One of the paper's, as FAMILY-DEPTH-WIDTH; a timm name; or a registered name.
        size: The side of the crops that the model takes, in pixels; at most 4,096.
        front_end: "none", "rblur", "rwarp", "foveate", "log-polar", "cortical-warp", "blur",
            "grey", "voneblock", or a registered name.
        noise_std: The σ of the Gaussian noise that is added before the front end, where white is 1.
        beta: For R-Blur, the widest Gaussian's σ as a share of the visual field.
        desaturate: For R-Blur, whether colour fades with distance from the fixation.
        blur_sigma: The σ of the front end "blur", in pixels.
        fixations: Where a front end that fixates looks: "center", or "five" for the centre and the
            four corners moved in by a sixth of each side.
        viewing_distance: For R-Blur, the number of rings by which the sharpest region grows.
        test_noise: Whether to add a frozen pattern of noise, with the σ of `noise_std`.
        affine_views: Whether to average the logits of five fixed affine views.
        front_end_options: Keyword arguments for the front end's builder, as JSON data.
        backbone_options: Keyword arguments for the backbone's builder, as JSON data.
        preset: How a photograph is resized before it is cropped, as in `datasets.make_loader`.
        crop_ratio: The share of the resized photograph that the crop takes, from 0.1 to 2. By
            default the preset decides.
        interpolation: "bilinear" or "bicubic", for that resize.

    Raises:
        ValueError: For a value outside the above. The names of the backbone and the front end are
            checked later, by `Classifier`.
    """

    classes: tuple[str, ...] = ()
    backbone: str = "xresnet-18-2"
    size: int = 224
    front_end: str = "none"
    noise_std: float = 0.0
    beta: float = 0.05
    desaturate: bool = True
    blur_sigma: float = 10.5

    fixations: str = "five"
    viewing_distance: int = 3
    test_noise: bool = True
    affine_views: bool = False

    front_end_options: dict[str, Any] = field(default_factory=dict, hash=False)
    backbone_options: dict[str, Any] = field(default_factory=dict, hash=False)

    preset: Preset = "short-side"
    crop_ratio: float | None = None
    interpolation: Interpolation = "bilinear"

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(self.classes))
        for part in ("front_end", "backbone"):
            if not isinstance(getattr(self, part), str):
                raise ValueError(
                    f"A config holds the name of its {part}. Give a module to the classifier: "
                    f"Classifier(config, {part}=module)"
                )
            name = f"{part}_options"
            object.__setattr__(self, name, _as_json(name, getattr(self, name)))
        check_count("size", self.size)
        Crop.of(self.size, self.preset, self.interpolation, self.crop_ratio)  # which checks them
        check_amount("noise_std", self.noise_std)
        check_choice("fixations", self.fixations, POLICIES)
        check_viewing_distance(self.viewing_distance)


def _as_json(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """A copy of `options` as any file would give them back, so that a builder sees no change."""
    try:
        return json.loads(json.dumps(dict(options), default=lambda array: array.tolist()))
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            f"{name} must be a dict of numbers, text, lists and dicts, not {options!r}"
        ) from None
