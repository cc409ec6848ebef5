"""The images that an attack may choose from: within a distance of the clean ones, and in [0, 1]."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .._utils.checks import check_choice

NORMS = ("linf", "l2")
"""The norms in which a budget can be given."""


def check_budget(eps: float, norm: str) -> None:
    """Raise a ValueError unless `eps` is a distance between [0, 1] images in a known norm."""
    check_choice("norm", norm, NORMS)
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be finite and at least 0, so {eps} is out of range")
    if norm == "linf" and eps > 1:
        raise ValueError(
            f"eps is in units of [0, 1] pixels, so {eps:g} is out of range. "
            f"For {eps:g} levels of 255, give {eps:g}/255"
        )


def check_pixels(images: Tensor, read_values: bool = True) -> None:
    """Raise unless `images` are a float batch in [0, 1]. Reading the values waits for a GPU."""
    if images.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"images must be float in [0, 1], of 32 or 64 bits, not {images.dtype}")
    if images.ndim != 4:
        raise ValueError(f"images must be [B, C, H, W], not {list(images.shape)}")
    if read_values and images.numel():
        low, high = map(float, images.detach().aminmax())
        # Resizing can overshoot by a rounding error.
        if not -1e-6 <= low <= high <= 1 + 1e-6:
            raise ValueError(
                f"images must be in [0, 1], but these run from {low:.3g} to {high:.3g}. "
                "If they are normalised, move the normalisation into the model"
            )


def per_image(values: Tensor) -> Tensor:
    """Shape `[B]` values to broadcast against images."""
    return values[:, None, None, None]


@dataclass(frozen=True)
class Ball:
    """The valid images within `eps` of each of `centre`, `[B, C, H, W]`."""

    centre: Tensor
    eps: float
    norm: str

    @classmethod
    def around(cls, images: Tensor, eps: float, norm: str, read_values: bool = True) -> "Ball":
        """Check an attack's arguments, and return its ball."""
        check_budget(eps, norm)
        check_pixels(images, read_values)
        return cls(images.detach(), eps, norm)

    def select(self, rows: Tensor | slice) -> "Ball":
        return replace(self, centre=self.centre[rows])

    def length(self, offsets: Tensor) -> Tensor:
        """Each image's norm, `[B]`."""
        if self.norm == "linf":
            return offsets.abs().amax((1, 2, 3))
        return offsets.square().sum((1, 2, 3)).sqrt()

    def unit(self, offsets: Tensor) -> Tensor:
        """`offsets` scaled to length 1. Zeros stay."""
        # The peak goes first, so that squares neither overflow nor underflow.
        tiny = torch.finfo(offsets.dtype).tiny
        offsets = offsets / offsets.abs().amax((1, 2, 3), keepdim=True).clamp_min(tiny)
        return offsets / per_image(self.length(offsets)).clamp_min(1)

    def ascent(self, gradient: Tensor) -> Tensor:
        """The step of length 1 that gains the most along `gradient`."""
        return gradient.sign() if self.norm == "linf" else self.unit(gradient)

    @cached_property
    def _box(self) -> tuple[Tensor, Tensor]:
        return (self.centre - self.eps).clamp_(0, 1), (self.centre + self.eps).clamp_(0, 1)

    def project(self, points: Tensor) -> Tensor:
        """Move `points` into the ball, then into [0, 1]."""
        if self.norm == "linf":
            return points.clamp(*self._box)
        offsets = points - self.centre
        lengths = self.length(offsets)
        shrink = torch.where(lengths > self.eps, self.eps / lengths, 1)
        return self.centre.addcmul(offsets, per_image(shrink)).clamp_(0, 1)

    def random_point(self, seeds: Sequence[int] | None = None, surface: bool = False) -> Tensor:
        """A random start: uniform in the L∞ ball, unless on its `surface`; on the L2 sphere.

        With `seeds`, an image's draw depends on its own seed alone, whatever the batch or device.
        """
        if seeds is None:
            offsets = self._draw(torch.empty_like(self.centre), None)
        elif len(seeds) != len(self.centre):
            raise ValueError(f"There are {len(seeds)} seeds for {len(self.centre)} images")
        else:
            offsets = torch.empty(self.centre.shape, dtype=self.centre.dtype, device="cpu")
            for row, seed in zip(offsets, seeds, strict=True):
                self._draw(row, torch.Generator().manual_seed(int(seed)))
            offsets = offsets.to(self.centre.device)
        if surface or self.norm == "l2":
            offsets = self.unit(offsets)
        return self.centre.add(offsets, alpha=self.eps).clamp_(0, 1)

    def _draw(self, out: Tensor, generator: torch.Generator | None) -> Tensor:
        if self.norm == "linf":
            return out.uniform_(-1, 1, generator=generator)
        return out.normal_(generator=generator)
