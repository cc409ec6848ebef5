"""How an image is seen: its geometry in degrees, and the profile of blur along eccentricity."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ._acuity import acuity_cutoff, check_curve, knots_of, meridians_of, sigma_at_one_cycle
from ._checks import check_positive


def pixels_per_degree(
    height: int,
    width: int,
    screen_diagonal: float | None = None,
    distance: float | None = None,
    field_of_view: float | None = None,
    projection: str = "pinhole",
) -> float:
    """The pixels in a degree at the centre of an image that fills a screen, or a camera's view.

    Args:
        height: Of the image, in pixels.
        width: Likewise.
        screen_diagonal: The image's diagonal as it is shown, in any unit.
        distance: From the eye to the image's centre, in the same unit.
        field_of_view: Instead of those two, the degrees that the image's width spans.
        projection: "pinhole" for a flat screen or a rectilinear lens, or "equidistant" where
            every degree has as many pixels, as is nearly so in a wide head-worn camera.

    Raises:
        ValueError: For arguments outside the above.

    Example:
        >>> round(pixels_per_degree(1080, 1920, screen_diagonal=24 * 2.54, distance=57.0), 2)
        35.95
    """
    _check_projection(projection)
    if field_of_view is None:
        if screen_diagonal is None or distance is None:
            raise ValueError("give both screen_diagonal and distance, or field_of_view")
        check_positive("screen_diagonal", screen_diagonal)
        if not (distance >= 0.01 * screen_diagonal and distance <= 1000 * screen_diagonal):
            raise ValueError(
                f"distance must be 0.01 to 1000 times screen_diagonal, in its unit; got {distance}"
            )
        return math.radians(distance / screen_diagonal) * (height * height + width * width) ** 0.5
    if screen_diagonal is not None or distance is not None:
        raise ValueError("give screen_diagonal and distance, or field_of_view, but not both")
    widest = 180 if projection == "pinhole" else 360
    if not (field_of_view >= 0.01 and field_of_view < widest):
        raise ValueError(f"field_of_view must be from 0.01 to under {widest}, got {field_of_view}")
    if projection == "pinhole":
        return width * math.radians(0.5 / math.tan(math.radians(field_of_view / 2)))
    return width / field_of_view


def _check_projection(projection: str) -> None:
    if projection not in ["pinhole", "equidistant"]:
        raise ValueError(f'projection must be "pinhole" or "equidistant", got {projection}')


class Viewing(NamedTuple):
    """The arguments of `foveate` that are not tensors."""

    pixels_per_degree: float | None
    acuity: str | list[tuple[float, float]]
    screen_diagonal: float | None
    distance: float | None
    field_of_view: float | None
    projection: str | None
    scotoma: float | None
    tunnel: float | None
    gain: float


class Profile(NamedTuple):
    """What the `foveation_sigma` operator needs, for images of one size."""

    pixels_per_degree: float
    pinhole: bool
    knots: list[float]
    sigmas: list[float]  # in degrees, for each knot in turn and each meridian


def parse_acuity(acuity: Any) -> str | list[tuple[float, float]]:
    """A name, or a curve from any pairs of numbers or from a function. Eager code only."""
    if isinstance(acuity, str):
        return acuity
    if callable(acuity):
        degrees = [181 ** (knot / 99) - 1 for knot in range(99)]
        return [(at, float(acuity(at))) for at in [*degrees, 180.0]]
    try:
        return [(float(at), float(cycles)) for at, cycles in acuity]
    except (TypeError, ValueError):
        raise TypeError(
            f"acuity must be a name, a function or pairs of (degrees, cycles per degree), got "
            f"{acuity!r}; for a picture of the visual field, use acuity_map"
        ) from None


def has_geometry(viewing: Viewing) -> bool:
    given = [viewing.pixels_per_degree, viewing.screen_diagonal, viewing.distance]
    return any([value is not None for value in given]) or viewing.field_of_view is not None  # noqa: C419


def profile_of(viewing: Viewing, height: int, width: int) -> Profile:
    """Check the arguments, and tabulate them."""
    scale, pinhole = _geometry(viewing, max(height, 1), max(width, 1))
    # No other table depends on the size, so an exported graph may leave it open.
    acuity, table_scale = viewing.acuity, 1.0
    if isinstance(acuity, str):
        if acuity == "perry-geisler" and has_geometry(viewing):
            table_scale = float(scale)
        if not torch.jit.is_scripting() and not torch.compiler.is_compiling():
            return Profile(scale, pinhole, *_remembered_table(viewing, table_scale))
    else:
        check_curve(acuity)
    knots, sigmas = _tabulate(viewing, table_scale)
    return Profile(scale, pinhole, knots, sigmas)


def _tabulate(viewing: Viewing, scale: float) -> tuple[list[float], list[float]]:
    if not (viewing.gain > 0 and viewing.gain < 1):
        raise ValueError(f"gain must be between 0 and 1, got {viewing.gain}")
    acuity, factor = viewing.acuity, sigma_at_one_cycle(viewing.gain)
    knots, meridians = knots_of(acuity) + edges_of_loss(viewing), meridians_of(acuity)
    floors = [0.0 for _ in meridians]
    if not has_geometry(viewing):
        # The model keeps its shape, stretched to run from no blur at 1° to 1.5° of it at 30°.
        knots.append(1.0)
        floors = [_period(1.0, acuity, way, scale) for way in meridians]
        rise = sum([_period(30.0, acuity, way, scale) for way in meridians]) - sum(floors)
        factor *= 1.5 * len(meridians) / rise / sigma_at_one_cycle(0.5)
    knots = distinct(knots)
    sigmas: list[float] = []
    for knot in knots:
        lost = sigma_of_loss(viewing, knot)
        for index, way in enumerate(meridians):
            sigmas.append(max(factor * (_period(knot, acuity, way, scale) - floors[index]), lost))
    return knots, sigmas


_remembered_table: Callable[..., tuple[list[float], list[float]]] = torch.jit.unused(
    functools.lru_cache(maxsize=64)(_tabulate)
)


def _period(
    eccentricity: float, acuity: str | list[tuple[float, float]], meridian: str, scale: float
) -> float:
    return 1 / acuity_cutoff(eccentricity, acuity, meridian, scale)


def _geometry(viewing: Viewing, height: int, width: int) -> tuple[float, bool]:
    """Pixels per degree at the centre, and whether the projection is a pinhole's."""
    scale, projection = viewing.pixels_per_degree, viewing.projection
    if not has_geometry(viewing):
        if projection is not None or not isinstance(viewing.acuity, str):
            raise ValueError(
                "a projection or an acuity curve needs pixels_per_degree, screen_diagonal and "
                "distance, or field_of_view"
            )
        # The central degree must hold the fixated pixel's centre, which is up to 0.71 away.
        return max(max(height, width), 45) / 60, False
    screen, distance, field = viewing.screen_diagonal, viewing.distance, viewing.field_of_view
    if scale is None:
        kind = "pinhole" if projection is None else projection
        return pixels_per_degree(height, width, screen, distance, field, kind), kind == "pinhole"
    if screen is not None or distance is not None or field is not None:
        raise ValueError("give only one of pixels_per_degree, a screen and a field_of_view")
    if not (scale >= 1e-3 and scale <= 1e6):
        raise ValueError(f"pixels_per_degree must be from 0.001 to 1e6, got {scale}")
    kind = "equidistant" if projection is None else projection
    _check_projection(kind)
    return scale, kind == "pinhole"


def edges_of_loss(viewing: Viewing) -> list[float]:
    """Where a lost field's blur starts and ends: over a degree, on the lost side of its radius."""
    scotoma, tunnel = viewing.scotoma, viewing.tunnel
    check_positive("scotoma", scotoma)
    check_positive("tunnel", tunnel)
    edges: list[float] = []
    if scotoma is not None:
        edges += [max(scotoma - 1, 0.0), scotoma]
    if tunnel is not None:
        edges += [tunnel, tunnel + 1]
    return edges


def sigma_of_loss(viewing: Viewing, eccentricity: float) -> float:
    """Two degrees in a lost field, and none elsewhere."""
    scotoma, tunnel = viewing.scotoma, viewing.tunnel
    depth = 0.0
    if scotoma is not None:
        depth = max(depth, (scotoma - eccentricity) / min(scotoma, 1.0))
    if tunnel is not None:
        depth = max(depth, eccentricity - tunnel)
    return 2 * min(depth, 1.0)


def distinct(knots: list[float]) -> list[float]:
    """In rising order, each once."""
    kept: list[float] = []
    for knot in sorted(knots):
        if len(kept) == 0 or knot > kept[-1]:
            kept.append(knot)
    return kept
