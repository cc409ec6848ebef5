"""The one noise pattern that makes a noisy model deterministic at test time."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import torch
from torch import Tensor, nn

from .._utils.devices import upload


def _draw(shape: list[int]) -> Tensor:
    generator = torch.Generator(device="cpu")
    generator.manual_seed(51972691)  # the R-Blur authors'
    return torch.randn(shape, generator=generator, device="cpu")


@lru_cache(maxsize=4)
@torch.inference_mode(False)  # an attack may be the next to ask
def _kept_draw(shape: torch.Size, device: torch.device, dtype: torch.dtype) -> Tensor:
    with ThreadPoolExecutor(1) as thread:  # out of reach of vmap, which forbids any draw
        pattern = thread.submit(_draw, list(shape)).result()
    return upload(pattern.to(dtype), device)


class FrozenNoise(nn.Module):
    """Gives every image the same standard normal draw.

    The draw for `shape` is saved with the weights, so it outlives changes to torch's generator.
    """

    pattern: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("pattern", _draw(list(shape)))

    def forward(self, like: Tensor) -> Tensor:
        """Return the `[C, H, W]` pattern for `like`, which is `[..., C, H, W]`."""
        shape = like.shape[-3:]
        if shape == self.pattern.shape:
            return self.pattern
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript must not see the rest)
            if not torch.compiler.is_compiling():
                return _kept_draw(shape, self.pattern.device, self.pattern.dtype)
        return _draw(list(shape)).to(self.pattern)
