"""Small views of large images, sampled as the visual cortex samples the retina."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision import tv_tensors

from ..core.images import as_output
from ..core.log_geometry import LogGeometry, pixel_centres
from ..core.resample import interpolate, number_images, read
from ..functional import cortical_warp, log_polar
from ..functional._checks import as_coordinates, as_tensor, filled, parse_pair
from ..functional._glimpse import require_corners
from ..functional._log_warps import check_length
from ..functional._types import rewrap, unwrap
from ._fixating import FixatingTransform, Fixation
from ._geometric import GeometricTransform, Params, Size, bounds_of, box_landmarks, on_labels


class LogWarp(GeometricTransform, FixatingTransform):
    """What `LogPolar` and `CorticalWarp` share: the maps between an image and its view.

    Whatever is mapped starts with the fixations' leading dimensions, and may have more: fixations
    `[B, 2]` serve points `[B, N, 2]`.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        fixation: Fixation = "random",
        radius: float | None = None,
        fovea: float | None = None,
        antialias: bool = True,
    ) -> None:
        super().__init__(fixation)
        self.size, self.antialias = parse_pair("size", size), bool(antialias)
        check_length("radius", radius)
        check_length("fovea", fovea)
        self.radius = None if radius is None else float(radius)
        self.fovea = None if fovea is None else float(fovea)

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        return self._warp(images, params["fixations"], "bilinear")

    def points_to_view(self, points: Tensor, fixations: Tensor, image_size: Size) -> Tensor:
        """Return where points of the image lie in the view, or beyond its edge.

        Args:
            points: `[..., 2]`, as (x, y) in the image's pixels. Their leading dimensions start with
                those of the fixations, and there may be more: `[B, N, 2]` for `[B, 2]`.
            fixations: `[..., 2]`, as (x, y) in the image's pixels.
            image_size: The image's (height, width).

        Raises:
            ValueError: For shapes outside the above.
        """
        points, fixations = _coordinates("points", points, 2, fixations)
        return self._geometry(image_size).to_points(points - fixations)

    def points_to_image(self, points: Tensor, fixations: Tensor, image_size: Size) -> Tensor:
        """Return where points of the view lie in the image: the inverse of `points_to_view`.

        Args:
            points: `[..., 2]`, as (x, y) in the view's pixels.
            fixations: `[..., 2]`, as (x, y) in the image's pixels.
            image_size: The image's (height, width).

        Raises:
            ValueError: For shapes outside the above.
        """
        points, fixations = _coordinates("points", points, 2, fixations)
        return fixations + self._geometry(image_size).to_offsets(points)

    def boxes_to_view(self, boxes: Tensor, fixations: Tensor, image_size: Size) -> Tensor:
        """Return the smallest boxes of the view around boxes of the image, cut to the view.

        Args:
            boxes: `[..., 4]`, as (x0, y0, x1, y1) in the image's pixels.
            fixations: `[..., 2]`, as (x, y) in the image's pixels.
            image_size: The image's (height, width).

        Raises:
            ValueError: For shapes outside the above, or `BoundingBoxes` that are not XYXY.
        """
        boxes, fixations = _coordinates("boxes", boxes, 4, fixations)
        moved = self.move_boxes(boxes, {"fixations": fixations}, image_size)
        return _cut_to(moved, self.output_size(image_size))

    def boxes_to_image(self, boxes: Tensor, fixations: Tensor, image_size: Size) -> Tensor:
        """Return the smallest boxes of the image around boxes of the view, cut to the image.

        Args:
            boxes: `[..., 4]`, as (x0, y0, x1, y1) in the view's pixels.
            fixations: `[..., 2]`, as (x, y) in the image's pixels.
            image_size: The image's (height, width).

        Raises:
            ValueError: For shapes outside the above, or `BoundingBoxes` that are not XYXY.
        """
        boxes, fixations = _coordinates("boxes", boxes, 4, fixations)
        geometry = self._geometry(image_size)
        offsets = geometry.to_offsets(self._view_landmarks(boxes, geometry))
        return _cut_to(bounds_of(fixations + offsets), image_size)

    def masks_to_view(self, masks: Tensor, fixations: Tensor) -> Tensor:
        """Return an image's labels as the view shows them, `[..., h, w]`. Off the image they are 0.

        Args:
            masks: `[..., H, W]`, of any dtype.
            fixations: `[..., 2]`, as (x, y) in the image's pixels.

        Raises:
            ValueError: For shapes outside the above.
        """
        labels = _labels(masks)
        params = {"fixations": _aligned(fixations, "masks", labels, 2)}
        return _like(on_labels(lambda planes: self.move_masks(planes, params), labels), masks)

    def masks_to_image(self, masks: Tensor, fixations: Tensor, image_size: Size) -> Tensor:
        """Return a view's labels at each pixel of the image, `[..., H, W]`, and 0 off the view.

        Args:
            masks: `[..., h, w]`, of the view's size and any dtype.
            fixations: `[..., 2]`, as (x, y) in the image's pixels.
            image_size: The image's (height, width).

        Raises:
            ValueError: For shapes outside the above.
        """
        labels = _labels(masks)
        centres = _aligned(fixations, "masks", labels, 2)
        moved = on_labels(lambda planes: self._unwarp(planes, centres, image_size, True), labels)
        return _like(moved, masks)

    def unwarp(self, views: Tensor, fixations: Tensor, image_size: Size) -> Tensor:
        """Resample views bilinearly at each pixel of the image. What lies off the view is 0.

        Args:
            views: `[..., C, h, w]`, float or uint8. They may have any number of channels, such as a
                segmenter's logits.
            fixations: `[..., 2]`, as (x, y) in the image's pixels.
            image_size: The image's (height, width).

        Returns:
            `[..., C, H, W]`.

        Raises:
            ValueError: For shapes or dtypes outside the above.
        """
        pixels = unwrap(views, "views")
        if pixels.dim() < 3 or not (pixels.is_floating_point() or pixels.dtype == torch.uint8):
            raise ValueError(
                "views must be float or uint8, of shape [..., C, h, w]; "
                f"got {pixels.dtype} of {list(pixels.shape)}"
            )
        centres = _aligned(fixations, "views", pixels, 3)
        return rewrap(self._unwarp(pixels, centres, image_size, False), views)

    def output_size(self, size: Size) -> Size:
        return self.size[0], self.size[1]

    def move_masks(self, masks: Tensor, params: Params) -> Tensor:
        return self._warp(masks, params["fixations"].detach(), "nearest")

    def move_points(self, points: Tensor, params: Params, size: Size) -> Tensor:
        return self._geometry(size).to_points(points - params["fixations"])

    def move_boxes(self, boxes: Tensor, params: Params, size: Size) -> Tensor:
        return bounds_of(self.move_points(box_landmarks(boxes, params["fixations"]), params, size))

    def _warp(self, images: Tensor, fixations: Tensor, sampling: str) -> Tensor:
        raise NotImplementedError

    def _view_landmarks(self, boxes: Tensor, geometry: LogGeometry) -> Tensor:
        """`[N, ..., 2]`: the points of the view's boxes that may reach furthest in the image."""
        raise NotImplementedError

    def _geometry(self, image_size: Size) -> LogGeometry:
        height, width = parse_pair("image_size", image_size)
        polar = isinstance(self, LogPolar)
        size = self.output_size(image_size)
        return LogGeometry.of((height, width), *size, polar, self.radius, self.fovea)

    def _unwarp(self, views: Tensor, fixations: Tensor, image_size: Size, nearest: bool) -> Tensor:
        geometry = self._geometry(image_size)
        height, width = geometry.height, geometry.width
        if views.shape[-2:] != (height, width):
            raise ValueError(
                f"a view must be {height}x{width}, got {views.size(-2)}x{views.size(-1)}"
            )
        image_height, image_width = parse_pair("image_size", image_size)
        centres = pixel_centres(image_height, image_width, fixations)
        x, y = geometry.to_points(centres - fixations[..., None, None, :]).unbind(-1)
        seen = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
        x, y = (x - 0.5).clamp(0, width - 1), y - 0.5
        if geometry.polar:  # the last row lies beside the first
            views, y = torch.cat([views, views[..., :1, :]], -2), y % height
        else:
            y = y.clamp(0, height - 1)
        index = number_images(views)
        values = (
            read(views, index, y.round(), x.round()) if nearest else interpolate(views, index, y, x)
        )
        return as_output(torch.where(seen[..., None, :, :], values, 0), views)


class LogPolar(LogWarp):
    """Rings around a fixation, as `[..., C, angles, rings]`; see `functional.log_polar`.

    Masks, boxes and key points move with the image, and the `*_to_image` methods map them back. A
    box that holds the fixation, or crosses the ray to its right, covers every row.

    Args:
        size: (angles, rings), or one number for both.
        fixation: "random", "center", "keypoints" or an (x, y) pair in pixels, as in `RBlur`.
        radius: The rings' reach, in pixels. Default: half of the input's diagonal.
        fovea: The eccentricity, in pixels, at which the rings' spacing has doubled. Default:
            `radius / 16`.
        antialias: Whether to blur away what the rings are too sparse to show.

    Raises:
        ValueError: For a size under 1, or a radius or fovea outside 0.001 to 1,000,000.

    Example:
        >>> LogPolar((128, 64))(torch.rand(8, 3, 480, 640)).shape
        torch.Size([8, 3, 128, 64])
    """

    def _warp(self, images: Tensor, fixations: Tensor, sampling: str) -> Tensor:
        radius, fovea = self.radius, self.fovea
        return log_polar(images, fixations, self.size, radius, fovea, self.antialias, sampling)

    def move_boxes(self, boxes: Tensor, params: Params, size: Size) -> Tensor:
        x0, y0, x1, y1 = super().move_boxes(boxes, params, size).unbind(-1)
        fixations, angles = params["fixations"], self.size[0]
        around = ((boxes[..., :2] <= fixations) & (fixations <= boxes[..., 2:])).all(-1)
        # Any other box spans under half a turn, unless the seam cuts it.
        whole = around | (y1 - y0 > angles / 2)
        return torch.stack([x0, y0.masked_fill(whole, 0), x1, y1.masked_fill(whole, angles)], -1)

    def _view_landmarks(self, boxes: Tensor, geometry: LogGeometry) -> Tensor:
        # A box is a sector of a ring, which reaches furthest at its corners or on an axis.
        x0, y0, x1, y1 = boxes.unbind(-1)
        quarter = geometry.height / 4
        first_axis = ((y0 - geometry.origin[1]) / quarter).floor() * quarter + geometry.origin[1]
        rows = [y1, *((first_axis + turns * quarter).clamp(y0, y1) for turns in range(5))]
        return torch.stack([torch.stack([x, y], -1) for x in (x0, x1) for y in rows])


class CorticalWarp(LogWarp):
    """An upright view with the fixation enlarged in its middle; see `functional.cortical_warp`.

    Masks, boxes and key points move with the image, and the `*_to_image` methods map them back.

    Args:
        size: The view's side, or its (height, width).
        fixation: "random", "center", "keypoints" or an (x, y) pair in pixels, as in `RBlur`.
        radius: The eccentricity, in pixels, at the view's nearer edges. Default: half of the
            input's longer side.
        fovea: The eccentricity, in pixels, at which the magnification has halved. Default:
            `radius / 16`.
        antialias: Whether to blur away what the periphery is too sparse to show.

    Raises:
        ValueError: For a size under 1, or a radius or fovea outside 0.001 to 1,000,000.

    Example:
        >>> warp, fixation = CorticalWarp(96), torch.tensor([400.0, 100.0])
        >>> warp.at(torch.rand(3, 480, 640), fixation).shape
        torch.Size([3, 96, 96])
        >>> warp.points_to_image(torch.tensor([48.0, 48.0]), fixation, (480, 640))
        tensor([400., 100.])
    """

    def _warp(self, images: Tensor, fixations: Tensor, sampling: str) -> Tensor:
        radius, fovea = self.radius, self.fovea
        return cortical_warp(images, fixations, self.size, radius, fovea, self.antialias, sampling)

    def _view_landmarks(self, boxes: Tensor, geometry: LogGeometry) -> Tensor:
        return box_landmarks(boxes, filled(list(geometry.origin), boxes.dtype, boxes.device))


def _coordinates(
    name: str, values: Tensor, length: int, fixations: Tensor
) -> tuple[Tensor, Tensor]:
    """Points or boxes as float32 or wider, and the fixations that go with them."""
    require_corners(values)
    like = as_tensor(name, values)
    values = as_coordinates(name, values, length, like, broadcast=False)
    return values, _aligned(fixations, name, values, 1)


def _aligned(fixations: Tensor, name: str, values: Tensor, own_dims: int) -> Tensor:
    """`fixations` with a dimension for each leading one of `values`, counted from the first."""
    fixations = as_coordinates("fixations", fixations, 2, values, broadcast=False)
    batch, leading = fixations.shape[:-1], values.shape[:-own_dims]
    fits = all(a == b or 1 in (a, b) for a, b in zip(batch, leading, strict=False))
    if len(batch) > len(leading) or not fits:
        raise ValueError(
            f"{name} must start with the fixations' leading dimensions {list(batch)}, "
            f"got shape {list(values.shape)}"
        )
    return fixations.reshape(*batch, *[1] * (len(leading) - len(batch)), 2)


def _labels(masks: Tensor) -> Tensor:
    labels = as_tensor("masks", masks)
    if labels.dim() < 2:
        raise ValueError(f"masks must have shape [..., H, W], got {list(labels.shape)}")
    return labels


def _like(labels: Tensor, masks: Tensor) -> Tensor:
    return tv_tensors.Mask(labels) if isinstance(masks, tv_tensors.Mask) else labels


def _cut_to(boxes: Tensor, size: Size) -> Tensor:
    height, width = parse_pair("image_size", size)
    limits = zip(boxes.unbind(-1), (width, height, width, height), strict=True)
    return torch.stack([values.clamp(0, limit) for values, limit in limits], -1)
