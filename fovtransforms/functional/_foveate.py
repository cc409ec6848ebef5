import torch
from torch import Tensor

from ._acuity import sigma_at_one_cycle
from ._checks import as_coordinates, check_deviation, check_images, check_per_image
from ._types import is_plain, on_pixels
from ._variable_blur import as_number_or_tensor, blur_by_map
from ._viewing import (
    Profile,
    Viewing,
    distinct,
    edges_of_loss,
    has_geometry,
    parse_acuity,
    profile_of,
    sigma_of_loss,
)


def foveate(
    images: Tensor,
    fixations: Tensor,
    pixels_per_degree: float | None = None,
    acuity: str | list[tuple[float, float]] = "geisler-perry",
    strength: float | Tensor = 1.0,
    screen_diagonal: float | None = None,
    distance: float | None = None,
    field_of_view: float | None = None,
    projection: str | None = None,
    scotoma: float | None = None,
    tunnel: float | None = None,
    gain: float = 0.5,
    acuity_map: Tensor | None = None,
    map_degrees: float = 60.0,
    merge: bool = False,
) -> Tensor:
    """Blur images as acuity falls with the angle from a fixation.

    Given one geometry (`pixels_per_degree`, a screen and its distance, or `field_of_view`), each
    pixel's Gaussian leaves `gain` of a grating at the model's cut-off. That blur is mild, as it
    should not be seen from the fixation. Given none, the longer side spans 60°, the central degree
    is unchanged, and σ is about a twentieth of the distance from the fixation, at any size.

    It is differentiable in `images`, `fixations`, `strength` and `acuity_map`.

    Args:
        images: `[..., C, H, W]`. With two or four channels the last is alpha, and passes through.
        fixations: `[..., 2]`, as (x, y) in pixels. They may lie off the image. `images[:, None]`
            with `[B, K, 2]` gives K views of each image.
        pixels_per_degree: At the image's centre.
        acuity: "geisler-perry" (1998), "perry-geisler" (2002), "watson" (2014, the right eye),
            "watson-left" or "linear" (Guenter et al. 2012). Or, with a geometry, your own curve: up
            to 120 pairs of (degrees, cut-off in cycles per degree), or a function of degrees.
        strength: Multiplies σ. A number, or `[...]` with one for each image.
        screen_diagonal: The image's diagonal as it is shown, in any unit.
        distance: From the eye to the image's centre, in the same unit.
        field_of_view: The degrees that the image's width spans.
        projection: "pinhole", the default for a screen or a field of view, takes exact angles.
            "equidistant", the default for `pixels_per_degree`, gives each degree as many pixels.
        scotoma: The radius, in degrees, within which the field is lost. There σ is 2°.
        tunnel: The radius, in degrees, beyond which the field is lost in the same way.
        gain: The share of a grating's amplitude that is left at the cut-off.
        acuity_map: `[h, w]` cut-offs in cycles per degree, in place of `acuity`. It is upright and
            centred on the gaze, and its edge goes on beyond it. It needs a geometry.
        map_degrees: The map's width in degrees.
        merge: Take `fixations` as `[..., K, 2]`, and make one picture in which each pixel is as
            sharp as the best of the K sees it.

    Raises:
        ValueError: For shapes or values outside the above. In a tensor, a fixation or strength that
            is not finite is an error where a CPU kernel meets it. On a GPU, and in float64, that
            image comes out NaN (black, in uint8). A tensor's negative strength counts as positive.

    Example:
        >>> photo = torch.rand(3, 108, 192)
        >>> foveate(photo, (40, 50)).shape
        torch.Size([3, 108, 192])
        >>> foveate(photo, [(40, 50), (150, 20)], field_of_view=50, merge=True).shape
        torch.Size([3, 108, 192])
    """
    if not torch.jit.is_scripting():
        acuity = parse_acuity(acuity)
    viewing = Viewing(
        pixels_per_degree,
        acuity,
        screen_diagonal,
        distance,
        field_of_view,
        projection,
        scotoma,
        tunnel,
        gain,
    )
    return view(images, fixations, viewing, strength, acuity_map, map_degrees, merge)


def view(
    images: Tensor,
    fixations: Tensor,
    viewing: Viewing,
    strength: float | Tensor,
    acuity_map: Tensor | None,
    map_degrees: float,
    merge: bool,
) -> Tensor:
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(view, images, fixations, viewing, strength, acuity_map, map_degrees, merge)
    sigma = sigma_map(images, fixations, viewing, strength, acuity_map, map_degrees, merge)
    return blur_by_map(images, sigma)


def sigma_map(
    images: Tensor,
    fixations: Tensor,
    viewing: Viewing,
    strength: float | Tensor,
    acuity_map: Tensor | None,
    map_degrees: float,
    merge: bool,
) -> Tensor:
    """`[..., 1, H, W]`, in pixels."""
    check_images(images)
    points = as_coordinates("fixations", fixations, 2, images, broadcast=not merge)
    if not merge:
        points = points.unsqueeze(-2)
    elif points.dim() < 2 or points.size(-2) == 0:
        raise ValueError(f"merged fixations must have shape [..., K, 2], got {list(points.shape)}")
    else:
        check_per_image("fixations", points, [points.size(-2), 2], images)
    strengths = _as_strengths(strength, points, images)
    size = [images.size(-2), images.size(-1)]
    profile = profile_of(viewing, size[0], size[1])
    if acuity_map is None:
        return _along(profile, profile.knots, profile.sigmas, points, strengths, size)
    if not torch.jit.is_scripting():
        acuity_map = torch.as_tensor(acuity_map)
    check_map(viewing, acuity_map, map_degrees)
    sigma = _from_map(viewing, profile, acuity_map, map_degrees, points, size)
    return sigma * strengths[..., None, None, None]


def _as_strengths(strength: float | Tensor, points: Tensor, images: Tensor) -> Tensor:
    if not torch.jit.is_scripting():
        strength = as_number_or_tensor("strength", strength)
    if isinstance(strength, float):
        check_deviation("strength", strength)
        return points.new_full([], min(strength, 1e30))
    check_per_image("strength", strength, torch.jit.annotate(list[int], []), images)
    return strength.to(points)


def _along(
    profile: Profile,
    knots: list[float],
    values: list[float],
    points: Tensor,
    strengths: Tensor,
    size: list[int],
) -> Tensor:
    """The least of `values`, in degrees at `knots`, over `points` `[..., K, 2]`; in pixels."""
    return torch.ops.fovtransforms.foveation_sigma(
        points.unsqueeze(-3),
        strengths,
        points.new_full([], profile.pixels_per_degree).expand(1, size[0], size[1]),
        profile.pinhole,
        knots,
        values,
        False,
    )


@torch.jit.unused
def _holds_bad_cutoffs(acuity_map: Tensor) -> bool:
    """Only a CPU's values can be read without a wait, and a map being learned may dip below 0."""
    if torch.compiler.is_compiling() or not acuity_map.is_cpu or acuity_map.requires_grad:
        return False
    return torch.func.debug_unwrap(acuity_map) is acuity_map and not (acuity_map >= 0).all()


def check_map(viewing: Viewing, acuity_map: Tensor, map_degrees: float) -> None:
    if acuity_map.dim() != 2 or acuity_map.numel() == 0:
        raise ValueError(f"acuity_map must have shape [h, w], got {list(acuity_map.shape)}")
    if not torch.jit.is_scripting() and _holds_bad_cutoffs(acuity_map):
        raise ValueError(
            "acuity_map must not be negative or NaN: fill in untested points, and use 0 if blind"
        )
    if not (map_degrees > 0 and map_degrees <= 360):
        raise ValueError(f"map_degrees must be over 0 and at most 360, got {map_degrees}")
    if not has_geometry(viewing):
        raise ValueError(
            "acuity_map needs pixels_per_degree, screen_diagonal and distance, or field_of_view"
        )


def _from_map(
    viewing: Viewing,
    profile: Profile,
    acuity_map: Tensor,
    map_degrees: float,
    points: Tensor,
    size: list[int],
) -> Tensor:
    apart, one, ends = points.unsqueeze(-2), points.new_ones([]), [0.0, 180.0]
    scale = _along(profile, ends, [1.0, 1.0], points.new_zeros([1, 2]), one, size)[0]
    eccentricity = _along(profile, ends, ends, apart, one, size).squeeze(-3) / scale
    points = points.clamp(-1e6, 1e6)
    dx = torch.arange(size[1], device=points.device) + 0.5 - points[..., 0, None, None]
    dy = torch.arange(size[0], device=points.device)[:, None] + 0.5 - points[..., 1, None, None]
    stretch = eccentricity * (dx * dx + (dy * dy + 1e-8)).rsqrt() * (2 / map_degrees)
    aspect = acuity_map.size(1) / acuity_map.size(0)
    grid = torch.stack([dx * stretch, dy * aspect * stretch], -1)
    # A blind spot's cut-off of zero must leave a finite sigma to interpolate.
    degrees = sigma_at_one_cycle(viewing.gain) / acuity_map.to(points).clamp(min=0.01)
    sigma = scale * torch.nn.functional.grid_sample(
        degrees[None, None],
        grid.flatten(0, -3)[None].nan_to_num(),  # its backward would crash on a NaN
        padding_mode="border",
        align_corners=False,
    ).view_as(stretch)
    knots = distinct(ends + edges_of_loss(viewing))
    if len(knots) > 2:
        lost = [sigma_of_loss(viewing, knot) for knot in knots]
        sigma = torch.maximum(sigma, _along(profile, knots, lost, apart, one, size).squeeze(-3))
    return torch.where(stretch.isnan(), stretch, sigma).amin(-3, keepdim=True)
