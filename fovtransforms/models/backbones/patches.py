"""The R-Blur paper's two backbones on 16×16 patches: an MLP-Mixer and a vision transformer."""

from functools import partial

from torch import Tensor, nn
from torchvision.models import VisionTransformer

PATCH = 16


def _count_patches(size: int) -> int:
    if size % PATCH:
        raise ValueError(f"The Mixer and the ViT need a size that {PATCH} divides, not {size}")
    return (size // PATCH) ** 2


def _mlp(features: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(features, hidden), nn.GELU(), nn.Linear(hidden, features))


class MixerBlock(nn.Module):
    """Mixes tokens, then channels. The norms sit where the paper's code has them."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.token_mlp = _mlp(tokens, max(width // 2, 1))
        self.channel_mlp = _mlp(width, 4 * width)
        self.inner_norm = nn.LayerNorm(width)
        self.outer_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.token_mlp(x.mT).mT
        return self.outer_norm(x + self.channel_mlp(self.inner_norm(x)))


class Mixer(nn.Module):
    """An MLP-Mixer (Tolstikhin et al. 2021) for `size`×`size` images; S/16 by default."""

    def __init__(self, num_classes: int, size: int = 224, depth: int = 8, width: int = 512) -> None:
        super().__init__()
        tokens = _count_patches(size)
        self.embed = nn.Conv2d(3, width, PATCH, PATCH)
        self.norm = nn.LayerNorm(width)
        self.blocks = nn.Sequential(*(MixerBlock(tokens, width) for _ in range(depth)))
        self.head = nn.Linear(width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.norm(self.embed(images).flatten(2).mT)
        return self.head(self.blocks(tokens).mean(1))


class ViT(VisionTransformer):
    """A vision transformer with 8 heads, and Hugging Face's norm constant and initial weights."""

    def __init__(self, num_classes: int, size: int = 224, depth: int = 8, width: int = 512) -> None:
        _count_patches(size)
        if width % 8:
            raise ValueError(f"The ViT's 8 heads must divide its width, {width}")
        norm = partial(nn.LayerNorm, eps=1e-12)
        super().__init__(
            size, PATCH, depth, 8, width, 4 * width, num_classes=num_classes, norm_layer=norm
        )
        for name, parameter in self.named_parameters():
            if parameter.ndim > 1:
                nn.init.normal_(parameter, std=0.02)
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)
