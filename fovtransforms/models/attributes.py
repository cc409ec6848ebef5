"""What any module may say about the images that it takes and the classes that it gives."""

from typing import Any

from torch import nn

from .backbones import family
from .classifier import Classifier


def takes_one_size(model: nn.Module) -> bool:
    """Whether the model is known to fail on images of any size but its own."""
    if not isinstance(model, Classifier):
        return getattr(model, "fixed_size", False)
    if getattr(model.backbone, "pretrained_cfg", {}).get("fixed_input_size"):
        return True
    return family(model.config.backbone) in ("mixer", "vit")


def attribute(model: nn.Module, name: str, default: Any = None) -> Any:
    """An optional attribute of the model or its config, or else of the classifier that it wraps."""
    wrapped = next((module for module in model.modules() if hasattr(module, "classes")), None)
    for module in (model, wrapped):
        for owner in (module, getattr(module, "config", None)):
            if (value := getattr(owner, name, None)) is not None:
                return value
    return default
