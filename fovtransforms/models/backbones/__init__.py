"""Networks from normalised images to logits, chosen by name."""

import re
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from torch import nn

from ..._utils.extras import require
from ..config import ClassifierConfig
from ..normalisation import Normalise, imagenet_normalise, normalisation_for
from ..registry import Builder, Registry, is_given
from .patches import Mixer, ViT
from .wideresnet import WideResNet
from .xresnet import XResNet

BACKBONES = Registry("backbone")

_NAME = re.compile(r"(wideresnet|xresnet|mixer|vit)(?:-([1-9]\d*)-(\d+(?:\.\d+)?))?")
_PAPER_SHAPES = {"wideresnet": (22, 4), "xresnet": (18, 2), "mixer": (8, 512), "vit": (8, 512)}
# timm's other options include files and addresses, which a checkpoint must not make it open.
_TIMM_OPTIONS = "drop_rate", "drop_path_rate", "drop_block_rate", "global_pool", "output_stride"


def register_backbone(name: str) -> Callable[[Builder], Builder]:
    """Register a backbone of your own, so that a config, a checkpoint or a command can name it.

    Decorate a network's class, which is called with `num_classes` and the config's
    `backbone_options` as keywords; or a function, which is called as `build(config, **options)`.

    The network maps the front end's float `[B, 3, H, W]` output to `[B, classes]` logits. One of
    timm's or torchvision's own gets the normalisation that its weights expect, and any other gets
    none.

    Args:
        name: What to give as `ClassifierConfig.backbone`, or as `--backbone`.

    Returns:
        A decorator, which returns the class or function unchanged.

    Raises:
        TypeError: If `name` is not a string, as when the decorator is used without one.
        ValueError: If `name` is the paper's or timm's, or another Python module has registered it.
    """
    add = BACKBONES.register(name)
    # Without the user's module, such a name would load into another network.
    if _NAME.fullmatch(name) or (find_spec("timm") and timm_defaults(name)):
        raise ValueError(f"The backbone {name!r} is taken, by the paper or by timm")
    return add


def family(name: str) -> str:
    """Return "wideresnet", "xresnet", "mixer" or "vit" for the paper's; "timm"; or else "own"."""
    if match := _NAME.fullmatch(name):
        return match[1]
    return "own" if name in BACKBONES or is_given(name) else "timm"


def backbone_for(config: ClassifierConfig, pretrained: bool = False) -> tuple[Normalise, nn.Module]:
    """Return the backbone that `config` names, and the normalisation that goes before it."""
    name, kind = config.backbone, family(config.backbone)
    after_v1 = config.front_end == "voneblock"
    if after_v1 and kind != "xresnet":
        raise ValueError(f"A VOneBlock needs an xresnet behind it, not {name!r}")
    if pretrained and kind != "timm":
        raise ValueError(f"Only timm's backbones come with pretrained weights, not {name!r}")
    if kind in _PAPER_SHAPES:
        _check_options(config, ())
        symmetric = after_v1 or kind == "vit"
        normalise = Normalise([0.5] * 3, [0.5] * 3) if symmetric else imagenet_normalise()
        return normalise, _from_paper(config, after_v1)
    if kind == "own":
        network = BACKBONES.build(config, num_classes=len(config.classes))
    else:
        network = _from_timm(config, pretrained)
    return normalisation_for(network), network


def make_backbone(
    name: str, num_classes: int, size: int, pretrained: bool = False
) -> tuple[Normalise, nn.Module]:
    """`backbone_for`, for a network whose outputs have no names."""
    classes = tuple(map(str, range(num_classes)))
    return backbone_for(ClassifierConfig(classes, name, size), pretrained)


def _from_paper(config: ClassifierConfig, after_v1: bool) -> nn.Module:
    kind, *shape = config.backbone.split("-")
    depth, width = (int(shape[0]), float(shape[1])) if shape else _PAPER_SHAPES[kind]
    outputs = len(config.classes)
    if kind == "wideresnet":
        return WideResNet(outputs, depth, width)
    if kind == "xresnet":
        return XResNet(outputs, depth, width, after_v1)
    return (Mixer if kind == "mixer" else ViT)(outputs, config.size, depth, round(width))


def timm_defaults(name: str) -> Any:
    """timm's `PretrainedCfg` for an architecture or its tagged weights, or None if it has none."""
    timm = require("timm", "train")
    # timm would also follow an address or a path here, which a checkpoint must not make it do.
    if ":" in name or not timm.is_model(name):
        return None
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:  # an unknown tag
        return None


def _from_timm(config: ClassifierConfig, pretrained: bool) -> nn.Module:
    if (defaults := timm_defaults(config.backbone)) is None:
        names = ", ".join([*BACKBONES, *_PAPER_SHAPES])
        choices = f"{names}, the last four as FAMILY-DEPTH-WIDTH, or timm.list_models()"
        raise BACKBONES.unknown(config.backbone, choices)
    if pretrained and not defaults.has_weights:
        raise ValueError(f"timm has no weights for {config.backbone}: see timm.list_pretrained()")
    _check_options(config, _TIMM_OPTIONS)
    options = {"img_size": config.size} if defaults.fixed_input_size else {}
    return require("timm", "train").create_model(
        config.backbone,
        pretrained=pretrained,
        num_classes=len(config.classes),
        **options | config.backbone_options,
    )


def _check_options(config: ClassifierConfig, allowed: tuple[str, ...]) -> None:
    if others := sorted(config.backbone_options.keys() - set(allowed)):
        raise ValueError(
            f"The backbone {config.backbone!r} takes {', '.join(allowed) or 'no options'}, not "
            f"{others[0]}. To build it otherwise, use models.register_backbone"
        )
