"""The weights that a classifier's training starts from: timm's, a file's or an earlier run's."""

from dataclasses import replace
from pathlib import Path

from torch import Tensor, nn

from ..models import Classifier, ClassifierConfig
from ..models.backbones import backbone_for, family, timm_defaults
from ..models.registry import is_given
from ..models.weights.files import read_weights
from ..models.weights.foreign import foreign_weights
from ..models.weights.opening import open_model

Start = bool | Classifier | Path
"""Whether to take timm's weights; or a classifier; or a file of the backbone's weights."""


def open_classifier(name: str | Path, size: int | None = None) -> Classifier:
    """As `open_model`, with a ValueError for any other kind of model."""
    model = open_model(name, size)
    if not isinstance(model, Classifier):
        raise ValueError(f"{name} holds a {type(model).__name__}, not a classifier")
    return model


def open_start(pretrained: bool | str | Path | Classifier) -> tuple[Start, str | None]:
    """Return what `fine_tune`'s `pretrained` names, and its backbone's name if it tells."""
    if isinstance(pretrained, bool):
        return pretrained, None
    if not isinstance(pretrained, Classifier):
        path = Path(pretrained).expanduser()
        architecture, equals, file = str(pretrained).partition("=")
        if path.is_file() and not _is_checkpoint(path):
            return path, None
        # `open_model` would want ImageNet's last layer, which is not needed here.
        if not path.exists() and _is_backbone(architecture):
            return (Path(file).expanduser() if equals else True), architecture
        pretrained = open_classifier(pretrained)
    return pretrained, pretrained.config.backbone


def _is_checkpoint(path: Path) -> bool:
    contents = read_weights(path, skip_objects=True)
    return isinstance(contents, dict) and "fovtransforms_format" in contents


def _is_backbone(name: str) -> bool:
    return family(name) != "timm" or ("/" not in name and timm_defaults(name) is not None)


def start_classifier(
    config: ClassifierConfig, start: Start, **parts: nn.Module | None
) -> Classifier:
    """Build a classifier with the weights of `start`. `parts` are modules, as `Classifier` takes.

    Its last layer is new, unless `start` is a classifier with the same classes.

    Raises:
        ValueError: If any other weight is missing or has another shape.
    """
    if isinstance(start, bool):
        is_own = parts.get("backbone") is not None or family(config.backbone) == "own"
        return Classifier(config, start and not is_own, **parts)
    model = Classifier(config, **parts)
    if isinstance(start, Path):
        weights, source = foreign_weights(model.backbone, start), str(start)
    else:
        weights, source = start.backbone.state_dict(), "The pretrained classifier"
        model.normalise.load_state_dict(start.normalise.state_dict())
        model.trained_on = start.trained_on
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
    try:
        network.load_state_dict(weights | {name: own[name] for name in spared})
    except RuntimeError as error:
        raise ValueError(f"{source} does not fit this model. {str(error)[:600]}") from None
