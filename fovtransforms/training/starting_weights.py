"""The weights that a classifier's training starts from: timm's, a file's or an earlier run's."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..models import Classifier, ClassifierConfig
from ..models.backbones import backbone_for, family, timm_defaults
from ..models.checkpoints import LAST
from ..models.registry import is_given
from ..models.weights.files import read_weights
from ..models.weights.foreign import fill, foreign_weights, read_state_dict
from ..models.weights.opening import open_model
from .weight_digests import weights_digest

Weights = bool | Classifier | Path
"""Whether to take timm's weights; or a classifier; or a file of the backbone's weights."""


class Start(NamedTuple):
    weights: Weights
    backbone: str | None  # its name, if that is known
    settings: dict[str, Any]  # of the earlier run, if it is one

    def digest(self) -> str:
        if isinstance(self.weights, Classifier):
            return weights_digest(self.weights.state_dict().values())
        if isinstance(self.weights, Path):
            return weights_digest(read_state_dict(self.weights).values())
        return "timm's" if self.weights else "none"


def open_classifier(name: str | Path, size: int | None = None) -> Classifier:
    """As `open_model`, with a ValueError for any other kind of model."""
    model = open_model(name, size)
    if not isinstance(model, Classifier):
        raise ValueError(f"{name} holds a {type(model).__name__}, not a classifier")
    return model


def open_start(pretrained: bool | str | Path | Classifier) -> Start:
    """Open what `fine_tune`'s `pretrained` names."""
    if isinstance(pretrained, bool):
        return Start(pretrained, None, {})
    if isinstance(pretrained, Classifier):
        return Start(pretrained, pretrained.config.backbone, {})
    path = Path(pretrained).expanduser()
    architecture, equals, file = str(pretrained).partition("=")
    # `open_model` would want ImageNet's last layer, which is not needed here.
    if not path.exists() and _is_backbone(architecture):
        return Start(Path(file).expanduser() if equals else True, architecture, {})
    stored = _contents(path / LAST if path.is_dir() else path)
    if path.is_file() and "fovtransforms_format" not in stored:
        return Start(path, None, {})
    model = open_classifier(pretrained)
    return Start(model, model.config.backbone, stored.get("settings", {}))


def _contents(path: Path) -> dict[str, Any]:
    contents = read_weights(path, skip_objects=True) if path.is_file() else None
    return contents if isinstance(contents, dict) else {}


def _is_backbone(name: str) -> bool:
    return family(name) != "timm" or ("/" not in name and timm_defaults(name) is not None)


def start_classifier(
    config: ClassifierConfig, start: Weights, **parts: nn.Module | None
) -> Classifier:
    """Build a classifier with the weights of `start`. `parts` are modules, as `Classifier` takes.

    Its last layer is new, unless `start` is a classifier with the same classes.

    Raises:
        ValueError: If any other weight is missing or has another shape.
    """
    if isinstance(start, bool):
        is_own = parts.get("backbone") is not None or family(config.backbone) == "own"
        return Classifier(config, start and not is_own, **parts)
    model = Classifier(config, False, **parts)
    if isinstance(start, Path):
        weights, source = foreign_weights(model.backbone, start), str(start)
    else:
        weights, source = start.backbone.state_dict(), "The pretrained classifier"
        model.normalise.load_state_dict(start.normalise.state_dict())
        if start.config.front_end == model.config.front_end:
            for name in ("front_end", "training_front_end", "v1"):
                if (part := getattr(model, name)) is not None:
                    _fill(part, getattr(start, name).state_dict(), set(), source)
    keeps_head = isinstance(start, Classifier) and start.classes == model.classes
    _fill(model.backbone, weights, set() if keeps_head else _head_of(model), source)
    return model


def _head_of(model: Classifier) -> set[str]:
    """The names of the backbone's weights that belong to its classes."""
    own, config = model.backbone.state_dict(), model.config
    if is_given(config.backbone):  # It cannot be built again, so take its last such layer.
        layers = [
            n.rpartition(".")[0] for n, w in own.items() if len(config.classes) in w.shape[:1]
        ]
        return {name for name in own if name.rpartition(".")[0] in layers[-1:]}
    _, wider = backbone_for(replace(config, classes=(*config.classes, "one more")))
    return {name for name, weight in wider.state_dict().items() if weight.shape != own[name].shape}


def _fill(network: nn.Module, weights: dict[str, Tensor], spared: set[str], source: str) -> None:
    own = network.state_dict()
    fill(network, weights | {name: own[name] for name in spared}, source)
