"""How to train the two ResNet-50s of the active-vision paper that timm has no weights for."""

from typing import Any

# Changes to `paper_settings("imagenet", "plain")`, which is also what `fovtransforms train` takes.
RESNET_50 = {
    "backbone": "resnet50",
    "preset": "margin",
    "augmentation": "resized-crop",
    "lr": 0.1,
    "warm_up": 0.05,
    "weight_decay": 1e-4,
}
# What makes each of them what it is called, at any scale.
METHODS: dict[str, dict[str, Any]] = {
    "cutmix": {"cutmix": 1.0},
    "adversarial": {"eps": 8 / 255, "attack_steps": 7},
}
