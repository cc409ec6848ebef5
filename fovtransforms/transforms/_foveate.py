from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from ..functional._checks import as_tensor, check_deviation
from ..functional._foveate import check_map, sigma_map, view
from ..functional._types import unwrap
from ..functional._variable_blur import as_number_or_tensor
from ..functional._viewing import Viewing, parse_acuity, profile_of
from ._fixating import FixatingTransform, Fixation

AcuityModel = Literal["geisler-perry", "perry-geisler", "watson", "watson-left", "linear"]


def _optional_float(value: float | None) -> float | None:
    return None if value is None else float(value)


class Foveate(FixatingTransform):
    """Blur images as acuity falls with the angle from a fixation.

    Give one geometry (`pixels_per_degree`, a screen and its distance, or `field_of_view`) to get
    the blur of the acuity model, which is mild. With none, the blur is plain to see at any size.
    `functional.foveate` has the details. Masks, boxes, key points and labels pass untouched. `at`
    is differentiable in its fixations.

    Args:
        fixation: "random" (any pixel), "center", an (x, y) pair in pixels, or "keypoints": the
            sample's `KeyPoints`, one in all or one for each image or frame.
        pixels_per_degree: At the image's centre.
        acuity: The name of a model. Or, with a geometry, your own curve: pairs of (degrees, cut-off
            in cycles per degree), or a function of degrees.
        strength: Multiplies σ. A number, or a tensor, which may be a `Parameter` to learn.
        screen_diagonal: The image's diagonal as it is shown, in any unit.
        distance: From the eye to the image's centre, in the same unit.
        field_of_view: The degrees that the image's width spans.
        projection: "pinhole" for exact angles on a flat screen, or "equidistant" where every degree
            has as many pixels. The default is the first, unless `pixels_per_degree` is given.
        scotoma: The radius, in degrees, within which the field is lost.
        tunnel: The radius, in degrees, beyond which the field is lost.
        gain: The share of a grating's amplitude that is left at the cut-off, between 0 and 1.
        acuity_map: `[h, w]` cut-offs in cycles per degree, centred on the gaze, in place of
            `acuity`. It needs a geometry, and may be a `Parameter` to learn.
        map_degrees: The map's width in degrees.

    Raises:
        ValueError: For arguments outside the above, or images that are not `[..., C, H, W]`.
        TypeError: For NumPy images, which torchvision would skip.

    Example:
        >>> Foveate()(torch.rand(8, 3, 224, 224)).shape
        torch.Size([8, 3, 224, 224])
        >>> on_a_monitor = Foveate("center", screen_diagonal=61, distance=57, acuity="watson")
    """

    def __init__(
        self,
        fixation: Fixation = "random",
        pixels_per_degree: float | None = None,
        acuity: AcuityModel
        | Sequence[Sequence[float]]
        | Callable[[float], float] = "geisler-perry",
        strength: float | Tensor = 1.0,
        screen_diagonal: float | None = None,
        distance: float | None = None,
        field_of_view: float | None = None,
        projection: Literal["pinhole", "equidistant"] | None = None,
        scotoma: float | None = None,
        tunnel: float | None = None,
        gain: float = 0.5,
        acuity_map: Tensor | None = None,
        map_degrees: float = 60.0,
    ) -> None:
        super().__init__(fixation)
        self.pixels_per_degree = _optional_float(pixels_per_degree)
        self.acuity = parse_acuity(acuity)
        self.screen_diagonal = _optional_float(screen_diagonal)
        self.distance = _optional_float(distance)
        self.field_of_view = _optional_float(field_of_view)
        self.projection = projection
        self.scotoma = _optional_float(scotoma)
        self.tunnel = _optional_float(tunnel)
        self.gain = float(gain)
        self.map_degrees = float(map_degrees)
        profile_of(self._viewing(), 1080, 1920)  # refuses bad values now

        strength = as_number_or_tensor("strength", strength)
        if isinstance(strength, float):
            check_deviation("strength", strength)
        if acuity_map is not None:
            acuity_map = as_tensor("acuity_map", acuity_map)
            check_map(self._viewing(), acuity_map, self.map_degrees)
        self._keep("strength", strength)
        self._keep("acuity_map", acuity_map)

    def _keep(self, name: str, value: float | Tensor | None) -> None:
        if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter):
            self.register_buffer(name, value)
        else:
            setattr(self, name, value)

    def _viewing(self) -> Viewing:
        return Viewing(
            self.pixels_per_degree,
            self.acuity,
            self.screen_diagonal,
            self.distance,
            self.field_of_view,
            self.projection,
            self.scotoma,
            self.tunnel,
            self.gain,
        )

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        if not torch.jit.is_scripting():
            self._follow(images.device)
        return self._view(images, params["fixations"], False)

    @torch.jit.export
    def merged(self, images: Tensor, fixations: Tensor) -> Tensor:
        """Make one picture in which each pixel is as sharp as the best of K fixations sees it.

        Args:
            images: `[..., C, H, W]`, with 1 to 4 channels.
            fixations: `[..., K, 2]`, as (x, y) in pixels.

        Raises:
            ValueError: For shapes that do not broadcast, or no fixations.
        """
        return self._view(images, fixations, True)

    def _view(self, images: Tensor, fixations: Tensor, merge: bool) -> Tensor:
        viewing = self._viewing()
        return view(
            images, fixations, viewing, self.strength, self.acuity_map, self.map_degrees, merge
        )

    @torch.jit.export
    def sigma(self, images: Tensor, fixations: Tensor, merge: bool = False) -> Tensor:
        """Return the σ with which each pixel is blurred.

        Args:
            images: `[..., C, H, W]`. Their values do not matter.
            fixations: `[..., 2]`, as (x, y) in pixels; with `merge`, `[..., K, 2]`.
            merge: Whether to give the σ of `merged`, and not that of `at`.

        Returns:
            `[..., H, W]`, in pixels.

        Raises:
            ValueError: For shapes that do not broadcast.
        """
        if not torch.jit.is_scripting():
            images = unwrap(images)
        viewing = self._viewing()
        return sigma_map(
            images, fixations, viewing, self.strength, self.acuity_map, self.map_degrees, merge
        ).squeeze(-3)
