"""The one noise pattern that makes a noisy model deterministic at test time."""

import torch
from torch import Tensor, nn

_SEED = 51972691  # the R-Blur authors'


def _draw(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(_SEED), device="cpu")


class FrozenNoise(nn.Module):
    """Gives every image the same standard normal draw.

    The draw for `shape` is saved with the weights, so it outlives changes to torch's generator.
    Other shapes are drawn on each call.
    """

    pattern: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("pattern", _draw(*shape))

    def forward(self, like: Tensor) -> Tensor:
        """Return the `[C, H, W]` pattern for `like`, which is `[..., C, H, W]`."""
        if like.shape[-3:] == self.pattern.shape:
            return self.pattern
        return _draw(*like.shape[-3:]).to(self.pattern)
