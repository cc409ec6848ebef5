"""Gaussian blurs over reflect padding, in plain PyTorch, for the twins."""

import math

import torch
from torch import Tensor

_MOST_SIDE_FOR_COSINES = 4096  # whose matrices take the square of a side


def gaussian_blur(planes: Tensor, sigma: float, radius: int) -> Tensor:
    """One Gaussian everywhere."""
    taps = _taps(planes.new_full((), sigma), radius)
    return _along(_along(planes, taps, -2), taps, -1)


def blur_lines(
    planes: Tensor, sigmas: Tensor, radius: int, rows: Tensor, columns: Tensor
) -> tuple[Tensor, Tensor]:
    """Blur `planes`, `[..., H, W]`, twice over, with Gaussians that are cut at `radius`.

    Row i of the first result is that of a 2-D blur with `sigmas[rows[..., i]]`. Column j of the
    second is that of a blur with `sigmas[columns[..., j]]`.
    """
    if max(planes.shape[-2:]) <= _MOST_SIDE_FOR_COSINES:
        return _by_cosines(planes, _taps(sigmas, radius), rows, columns)
    by_row = _taps(sigmas[rows], radius)[..., :, None, :]
    by_column = _taps(sigmas[columns], radius)[..., None, :, :]
    return (
        _along(_along(planes, by_row, -2), by_row, -1),
        _along(_along(planes, by_column, -1), by_column, -2),
    )


def _taps(sigmas: Tensor, radius: int) -> Tensor:
    """`[..., 2 radius + 1]`, with a sum of 1."""
    offsets = torch.arange(-radius, radius + 1, device=sigmas.device)
    return (-0.5 * (offsets / sigmas[..., None]).square()).softmax(-1)


def _period(size: int) -> int:
    """That of a line which is reflected for ever."""
    return max(2 * (size - 1), 1)


def _along(planes: Tensor, taps: Tensor, dim: int) -> Tensor:
    """Filter along `dim`, tap by tap. Each tap broadcasts against the planes."""
    size, radius = planes.shape[dim], taps.shape[-1] // 2
    phases = torch.arange(-radius, size + radius, device=planes.device).abs() % _period(size)
    padded = planes.index_select(dim, torch.minimum(phases, _period(size) - phases))
    total = planes.new_zeros(())
    for start, tap in enumerate(taps.unbind(-1)):
        total = total.addcmul(padded.narrow(dim, start, size), tap)
    return total


def _by_cosines(
    planes: Tensor, taps: Tensor, rows: Tensor, columns: Tensor
) -> tuple[Tensor, Tensor]:
    """Under the cosine transform (DCT-I) such a blur is a gain for each frequency.

    So each line can take its own gains, and six matrix products serve any number of Gaussians.
    """
    (down, down_gains), (across, across_gains) = (_basis(n, taps) for n in planes.shape[-2:])
    spectrum = down @ (planes @ across.mT)
    by_row = ((down * down_gains[rows]) @ spectrum * across_gains[rows]) @ across.mT
    by_column = down @ (spectrum @ (across * across_gains[columns]).mT * down_gains[columns].mT)
    return by_row, by_column


def _basis(size: int, taps: Tensor) -> tuple[Tensor, Tensor]:
    """The DCT-I as a matrix that is its own inverse, and each filter's gains, `[filters, size]`."""
    period, radius = _period(size), taps.shape[-1] // 2
    frequencies = torch.arange(size, device=taps.device)

    def cosines(places: Tensor) -> Tensor:
        # Whole turns are dropped while they are integers, which keeps float32 precise.
        phases = places[:, None] * frequencies % period
        return (torch.minimum(phases, period - phases).to(taps.dtype) * (math.tau / period)).cos()

    counts = 1 + ((frequencies > 0) & (frequencies < size - 1)).to(taps.dtype)  # in one period
    offsets = torch.arange(-radius, radius + 1, device=taps.device).abs()
    return cosines(frequencies) * (counts / math.sqrt(period)), taps @ cosines(offsets)
