"""Import of the state dicts that the R-Blur authors' code writes."""

import re
from pathlib import Path

import torch
from torch import Tensor

from ..backbones import family
from ..classifier import Classifier
from ..config import ClassifierConfig
from .foreign import read_state_dict

# (their prefix, ours). The first match renames a key.
_FRONT_END_PREFIXES = (
    (r"normalization_layer\.", "normalise."),
    (r"feature_model\.layers\.0\.(?=mean|std)", "normalise."),
    (r"feature_model\..*voneblock\.0\.simple_conv_q0\.weight", "v1.in_phase"),
    (r"feature_model\..*voneblock\.0\.simple_conv_q1\.weight", "v1.quadrature"),
    (r"feature_model\..*voneblock\.1\.", "v1.bottleneck."),
    (r"feature_model\..*voneblock\..*noise_patch", "v1.frozen_noise.pattern"),
    (r"feature_model\..*noise_patch", "frozen_noise.pattern"),
)
_VIT_LAYER = r"vit\.vit\.encoder\.layer\.(\d+)\."
_OUR_VIT_LAYER = r"backbone.encoder.layers.encoder_layer_\1."
_BACKBONE_PREFIXES = {
    "wideresnet": ((r"resnet\.", "backbone."), (r"classifier\.", "backbone.head.")),
    "xresnet": ((r"resnet\.", "backbone.trunk."), (r"classifier\.", "backbone.head.")),
    "mixer": (
        (r"patch_gen\.conv_model\.0\.", "backbone.embed."),
        (r"layernorm\.", "backbone.norm."),
        (r"mixer_blocks\.(\d+)\.spatial_mlp\.mlp\.0\.", r"backbone.blocks.\1.token_mlp.0."),
        (r"mixer_blocks\.(\d+)\.spatial_mlp\.mlp\.3\.", r"backbone.blocks.\1.token_mlp.2."),
        (r"mixer_blocks\.(\d+)\.channel_mlp\.mlp\.0\.", r"backbone.blocks.\1.channel_mlp.0."),
        (r"mixer_blocks\.(\d+)\.channel_mlp\.mlp\.3\.", r"backbone.blocks.\1.channel_mlp.2."),
        (r"mixer_blocks\.(\d+)\.layernorm1\.", r"backbone.blocks.\1.outer_norm."),
        (r"mixer_blocks\.(\d+)\.layernorm2\.", r"backbone.blocks.\1.inner_norm."),
        (r"classifier\.layer\.", "backbone.head."),
    ),
    "vit": (
        (r"vit\.vit\.embeddings\.cls_token", "backbone.class_token"),
        (r"vit\.vit\.embeddings\.position_embeddings", "backbone.encoder.pos_embedding"),
        (r"vit\.vit\.embeddings\.patch_embeddings\.projection\.", "backbone.conv_proj."),
        (_VIT_LAYER + r"layernorm_before\.", _OUR_VIT_LAYER + "ln_1."),
        (_VIT_LAYER + r"attention\.attention\.qkv\.", _OUR_VIT_LAYER + "self_attention.in_proj_"),
        (_VIT_LAYER + r"attention\.output\.dense\.", _OUR_VIT_LAYER + "self_attention.out_proj."),
        (_VIT_LAYER + r"layernorm_after\.", _OUR_VIT_LAYER + "ln_2."),
        (_VIT_LAYER + r"intermediate\.dense\.", _OUR_VIT_LAYER + "mlp.0."),
        (_VIT_LAYER + r"output\.dense\.", _OUR_VIT_LAYER + "mlp.3."),
        (r"vit\.vit\.layernorm\.", "backbone.encoder.ln."),
        (r"vit\.classifier\.", "backbone.heads.head."),
    ),
}


def import_published(path: str | Path, config: ClassifierConfig) -> Classifier:
    """Build a classifier from a file of the R-Blur authors' weights. Nothing in the file is run.

    Args:
        path: A state dict, bare or in a Lightning checkpoint.
        config: The model that they trained, such as `training.paper_settings(...).model`, with its
            classes. A file shows that it had a front end but not which, so this must be right.

    Returns:
        The classifier, on the CPU and in evaluation mode.

    Raises:
        ValueError: Naming the keys that are missing, left over or of the wrong shape; or if the
            file is damaged, or is a whole pickled module.
    """
    if family(config.backbone) in ("timm", "own"):
        raise ValueError(f"The authors trained no {config.backbone!r}")
    theirs = {key.removeprefix("model."): value for key, value in read_state_dict(path).items()}
    model = Classifier(config)
    ours = model.state_dict()

    # Their code nests the backbone one level down when anything comes before it.
    nested = all(key.startswith(("classifier.", "feature_model.")) for key in theirs)
    if nested != (config.front_end != "none" or config.noise_std > 0):
        raise ValueError(
            f"{path} was trained {'with' if nested else 'without'} noise or a front end, "
            "unlike the model asked for"
        )
    prefixes = _FRONT_END_PREFIXES + _BACKBONE_PREFIXES[family(config.backbone)]
    weights, problems = {}, []
    for key, value in _join_attention(theirs).items():
        name = _rename(key.removeprefix("classifier.") if nested else key, prefixes)
        if name not in ours:
            problems.append(f"unexpected {key}")
            continue
        weights[name] = _adapt(name, value, config)
        if weights[name].shape != ours[name].shape:
            problems.append(f"{key} is {list(value.shape)}, not {list(ours[name].shape)}")

    # They store test noise only if it was on, and their ViT normalises with constants.
    optional = ("frozen_noise.", "v1.frozen_noise.")
    constants = ("normalise.",) if family(config.backbone) == "vit" else ()
    absent = (name for name in ours if name not in weights)
    problems += [f"missing {name}" for name in absent if not name.startswith(optional + constants)]
    if problems:
        more = f", and {len(problems) - 10} more" if len(problems) > 10 else ""
        raise ValueError(f"{path} does not fit {config.backbone}: {'; '.join(problems[:10])}{more}")
    model.load_state_dict(ours | weights)
    return model.eval()


def _join_attention(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Stack Hugging Face's separate query, key and value projections as torch keeps them."""
    joined = dict(weights)
    for key in weights:
        parts = [key.replace(".query.", f".{part}.") for part in ("query", "key", "value")]
        if ".query." in key and all(part in joined for part in parts):
            joined[key.replace(".query.", ".qkv.")] = torch.cat([joined.pop(p) for p in parts])
    return joined


def _rename(key: str, prefixes: tuple[tuple[str, str], ...]) -> str:
    for theirs, ours in prefixes:
        if re.match(theirs, key):
            return re.sub(theirs, ours, key, count=1)
    return ""


def _adapt(name: str, value: Tensor, config: ClassifierConfig) -> Tensor:
    if name == "frozen_noise.pattern":
        return value.squeeze(0) / (config.noise_std or 1)
    if name == "v1.frozen_noise.pattern":
        return value.squeeze(0)
    ecoset_v1 = config.front_end == "voneblock" and len(config.classes) == 565
    if ecoset_v1 and name.startswith("backbone.head.") and len(value) == 1000:
        return value[:565]  # they trained it with ImageNet's head, and never used the other rows
    return value
