"""What any module may say about the images that it takes and the classes that it gives."""

from typing import Any, NamedTuple

from torch import nn

from ..datasets.loading.crops import Interpolation
from .config import Preset


class StatedCrop(NamedTuple):
    """How a photograph becomes a model's input, as `make_loader`'s arguments of these names."""

    size: int | None  # None if the model does not say
    preset: Preset = "short-side"
    crop_ratio: float | None = None
    interpolation: Interpolation = "bilinear"


def attribute(model: nn.Module, name: str, default: Any = None) -> Any:
    """An optional attribute of the model or its config, or else of the classifier that it wraps."""
    wrapped = next((module for module in model.modules() if hasattr(module, "classes")), None)
    for module in (model, wrapped):
        for owner in (module, getattr(module, "config", None)):
            if (value := getattr(owner, name, None)) is not None:
                return value
    return default


def crop_of(model: nn.Module) -> StatedCrop:
    """The crop that a model states: in attributes or a config, or else as timm's models do."""
    stated = {name: attribute(model, name) for name in StatedCrop._fields}
    stated = {name: value for name, value in stated.items() if value is not None}
    crop = StatedCrop(None)
    if defaults := _timm_cfg(model):
        # A ratio belongs to its preset, so a model that states a preset takes none of timm's.
        crop = timm_crop(defaults)
        if "preset" in stated:
            crop = StatedCrop(crop.size)
    return crop._replace(**stated)


def timm_crop(defaults: dict[str, Any]) -> StatedCrop:
    """The crop of a timm model's `pretrained_cfg`."""
    return StatedCrop(
        defaults["input_size"][-1],
        "squash" if defaults.get("crop_mode") == "squash" else "short-side",
        defaults["crop_pct"],
        "bilinear" if defaults["interpolation"] == "bilinear" else "bicubic",
    )


def takes_one_size(model: nn.Module) -> bool:
    """Whether the model is known to fail on images of any size but its own."""
    if hasattr(model, "fixed_size"):
        return bool(model.fixed_size)
    if hasattr(model, "config"):  # FALcon and GFNet resize for their networks
        return False
    return bool(attribute(model, "fixed_size") or _timm_cfg(model).get("fixed_input_size"))


def _timm_cfg(model: nn.Module) -> dict[str, Any]:
    stated = (getattr(module, "pretrained_cfg", None) for module in model.modules())
    return next(filter(None, stated), {})
