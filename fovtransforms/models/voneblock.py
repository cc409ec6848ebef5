"""A fixed, noisy model of the primary visual cortex (Dapello et al. 2020)."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from .frozen_noise import FrozenNoise

_UNITS = 512
_RADIUS = 12
_PIXELS_PER_DEGREE = 224 / 8

# Histograms of cells recorded in macaque V1: counts, then bin edges.
_ORIENTATIONS = (66, 49, 77, 54), (-22.5, 22.5, 67.5, 112.5, 157.5)
_LOG2_FREQUENCIES = (4, 4, 8, 25, 32, 26, 28, 12), np.log2((0.5, 0.7, 1, 1.4, 2, 2.8, 4, 5.6, 8))
_ENVELOPE_COUNTS = np.array(  # rows are bins of width, columns bins of length
    [(2, 0, 1, 0, 0), (8, 9, 4, 1, 0), (1, 2, 19, 17, 3), (0, 0, 1, 7, 4), (0, 0, 0, 0, 0)]
)
_LOG10_ENVELOPE_EDGES = (-1, -0.76, -0.52, -0.28, -0.04, 0.2)


class GaborUnits(NamedTuple):
    """One value for each unit, in each field."""

    frequency: np.ndarray  # cycles per degree of the visual field
    orientation: np.ndarray  # degrees
    phase: np.ndarray  # degrees
    width: np.ndarray  # the envelope's σ across the stripes, in periods
    length: np.ndarray  # and along them


def _quantile(u: ArrayLike, counts: ArrayLike, edges: ArrayLike) -> np.ndarray:
    totals = np.append(0, np.cumsum(counts))
    return np.interp(np.asarray(u), totals / totals[-1], np.asarray(edges))


def draw_units() -> GaborUnits:
    """Return the published model's units, which this generator and order of draws define."""
    generator = np.random.RandomState(0)
    phase = 360 * generator.uniform(size=_UNITS)
    orientation = _quantile(generator.uniform(size=_UNITS), *_ORIENTATIONS) % 180
    correlated = generator.multivariate_normal((0, 0), ((1, 0.75), (0.75, 1)), _UNITS)
    width_rank, frequency_rank = torch.special.ndtr(torch.from_numpy(correlated)).numpy().T
    log_width = _quantile(width_rank, _ENVELOPE_COUNTS.sum(1), _LOG10_ENVELOPE_EDGES)
    rows = _ENVELOPE_COUNTS[np.digitize(log_width, _LOG10_ENVELOPE_EDGES) - 1]
    log_length = np.array(
        [_quantile(generator.uniform(), row, _LOG10_ENVELOPE_EDGES) for row in rows]
    )
    frequency = 2 ** _quantile(frequency_rank, *_LOG2_FREQUENCIES)
    return GaborUnits(frequency, orientation, phase, 10**log_width, 10**log_length)


def _gabor_bank(units: GaborUnits, colours: torch.Generator) -> nn.Parameter:
    """Return frozen `[512, 3, 25, 25]` filters, each reading one colour drawn from `colours`."""
    frequency, orientation, phase, width, length = torch.tensor(np.stack(units))[..., None, None]
    column = torch.arange(-_RADIUS, _RADIUS + 1)
    row = column[:, None]
    cos, sin = orientation.deg2rad().cos(), orientation.deg2rad().sin()
    across, along = row * cos + column * sin, column * cos - row * sin

    period = _PIXELS_PER_DEGREE / frequency
    sigma_across, sigma_along = width * period, length * period
    envelope = torch.exp(-((across / sigma_across) ** 2 + (along / sigma_along) ** 2) / 2)
    stripes = torch.cos(2 * math.pi * across / period + phase.deg2rad())
    kernels = envelope * stripes / (2 * math.pi * sigma_across * sigma_along)

    colour = nn.functional.one_hot(torch.randint(3, (_UNITS,), generator=colours), 3)
    return nn.Parameter((colour[..., None, None] * kernels[:, None]).float(), requires_grad=False)


class VOneBlock(nn.Module):
    """A model of the primary visual cortex: 512 fixed Gabor units, and neural noise.

    Only the last step, a 1×1 bottleneck, is trained. The noise is fresh in training. In evaluation
    it is one frozen pattern, which is saved for images of side `size`.

    Args:
        size: The usual side of the images, in pixels. Others work too.
    """

    def __init__(self, size: int = 224) -> None:
        super().__init__()
        self.simple_cells = 256  # the rest are complex cells
        self.stride, self.padding = 4, _RADIUS
        # A response z becomes a spike count with mean 0.35 z + 0.07 and as much variance.
        self.spikes_per_response, self.resting_spikes = 0.35, 0.07
        units = draw_units()
        colours = torch.Generator().manual_seed(0)
        self.in_phase = _gabor_bank(units, colours)
        self.quadrature = _gabor_bank(units._replace(phase=units.phase + 90), colours)
        side = math.ceil(size / self.stride)
        self.frozen_noise = FrozenNoise(_UNITS, side, side)
        self.bottleneck = nn.Conv2d(_UNITS, 64, 1, bias=False)

    def responses(self, images: Tensor) -> Tensor:
        """The units' responses, before the noise and the bottleneck.

        Args:
            images: Float `[B, 3, H, W]` in [−1, 1].

        Returns:
            `[B, 512, H / 4, W / 4]`, with the sides rounded up. The 256 simple cells come first.
        """
        # Simple cells never read the quadrature bank, so a quarter of the filters are left out.
        filters = torch.cat([self.in_phase, self.quadrature[self.simple_cells :]])
        filtered = nn.functional.conv2d(images, filters, stride=self.stride, padding=self.padding)
        simple, real, imaginary = filtered.to(images.dtype).chunk(3, dim=1)
        # The floor keeps the root's gradient finite where an image is flat.
        energy = ((real.square() + imaginary.square()) / 2).clamp_min(1e-24)
        return 25 * torch.cat([simple.relu(), energy.sqrt()], dim=1)

    def forward(self, images: Tensor) -> Tensor:
        """Filter, add the noise, and apply the bottleneck.

        Args:
            images: Float `[B, 3, H, W]` in [−1, 1].

        Returns:
            The features `[B, 64, H / 4, W / 4]`, with the sides rounded up.
        """
        responses = self.responses(images)
        noise = torch.randn_like(responses) if self.training else self.frozen_noise(responses)
        spread = (self.spikes_per_response * responses + (self.resting_spikes + 1e-4)).sqrt()
        noisy = responses.addcmul(noise, spread, value=1 / self.spikes_per_response)
        return self.bottleneck(noisy.relu_())
