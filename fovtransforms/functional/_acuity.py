"""Models of acuity by eccentricity, and the profiles of blur that follow from them.

TorchScript reads no global numbers, so each constant stands in the function that uses it.
"""

import math


def acuity_cutoff(
    eccentricity: float,
    acuity: str | list[tuple[float, float]] = "geisler-perry",
    meridian: str = "right",
    pixels_per_degree: float | None = None,
) -> float:
    """The highest frequency that is resolved at an eccentricity, in cycles per degree.

    Args:
        eccentricity: In degrees.
        acuity: A model's name or a curve, as in `foveate`.
        meridian: "right", "up", "left" or "down", in the picture. Only Watson's models differ.
        pixels_per_degree: For "perry-geisler", whose fixation has the display's limit.

    Raises:
        ValueError: For arguments outside the above.

    Example:
        >>> round(acuity_cutoff(10.0), 2), round(acuity_cutoff(10.0, "watson", "down"), 2)
        (7.34, 5.83)
    """
    if not eccentricity >= 0:
        raise ValueError(f"eccentricity must not be negative, got {eccentricity}")
    if meridian not in ["right", "up", "left", "down"]:
        raise ValueError(f'meridian must be "right", "up", "left" or "down", got {meridian}')
    if not isinstance(acuity, str):
        return _along_curve(acuity, eccentricity)
    half_resolution = 2.3
    relative = half_resolution / (eccentricity + half_resolution)
    if acuity == "geisler-perry":
        return relative * math.log(64) / 0.106
    if acuity == "perry-geisler":
        if pixels_per_degree is None:
            raise ValueError('acuity="perry-geisler" needs pixels_per_degree')
        return relative * pixels_per_degree / 2
    if acuity == "linear":
        return 1 / (1 / 48 + 0.022 * eccentricity)
    if acuity == "watson":
        return _watson(eccentricity, meridian, "right")
    if acuity == "watson-left":
        return _watson(eccentricity, meridian, "left")
    raise ValueError(
        'acuity must be "geisler-perry", "perry-geisler", "watson", "watson-left", "linear" or '
        f"pairs of (degrees, cycles per degree), got {acuity}"
    )


def _watson(eccentricity: float, meridian: str, temporal: str) -> float:
    """The Nyquist limit of one mosaic of midget ganglion cells (Watson 2014, table 1)."""
    if meridian == "up":
        share, near, far = 0.9935, 1.035, 16.35
    elif meridian == "down":
        share, near, far = 0.996, 0.9932, 12.13
    elif meridian == temporal:
        share, near, far = 0.9851, 1.058, 22.14
    else:
        share, near, far = 0.9729, 1.084, 7.633
    falloff = share / (1 + eccentricity / near) ** 2 + (1 - share) * math.exp(-eccentricity / far)
    density = 14804.6 * falloff / (1 + eccentricity / 41.03)
    return math.sqrt(density / (2 * math.sqrt(3)))


def _along_curve(curve: list[tuple[float, float]], eccentricity: float) -> float:
    """Linear in the period, as the models nearly are, and constant beyond the curve's ends."""
    near, first = curve[0]
    if eccentricity <= near:
        return first
    for far, last in curve[1:]:
        if eccentricity <= far:
            share = (eccentricity - near) / (far - near)
            return 1 / ((1 - share) / first + share / last)
        near, first = far, last
    return first


def check_curve(curve: list[tuple[float, float]]) -> None:
    if len(curve) < 1 or len(curve) > 120:
        raise ValueError(f"an acuity curve must have 1 to 120 points, got {len(curve)}")
    last = -1.0
    for degrees, cycles in curve:
        if not (degrees > last and degrees >= 0 and degrees <= 180):
            raise ValueError(f"an acuity curve's degrees must rise from 0 to 180, got {degrees}")
        if not (cycles >= 1e-6 and cycles <= 1e6):
            raise ValueError(f"an acuity curve's cycles must be from 1e-6 to 1e6, got {cycles}")
        last = degrees


def knots_of(acuity: str | list[tuple[float, float]]) -> list[float]:
    """Eccentricities between which the model's period is linear; Watson's, to within 0.3%."""
    if not isinstance(acuity, str):
        return [0.0, 180.0] + [degrees for degrees, _ in acuity]
    if acuity.startswith("watson"):
        return [90 * (knot / 28) ** 2 for knot in range(29)]
    return [0.0, 180.0]


def meridians_of(acuity: str | list[tuple[float, float]]) -> list[str]:
    if isinstance(acuity, str) and acuity.startswith("watson"):
        return ["right", "up", "left", "down"]
    return ["right"]


def sigma_at_one_cycle(gain: float) -> float:
    """The σ, in degrees, of the Gaussian that leaves `gain` of a grating of one cycle a degree."""
    return math.sqrt(-0.5 * math.log(gain)) / math.pi
