"""Keeps masks, boxes and key points aligned with an image that is moved."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as v2_functional

from ..functional._types import is_untyped
from ._samples import ANNOTATIONS, find_images, shape_to_draw_for, size_of
from ._transform import Transform

Params = dict[str, Tensor]
Size = tuple[int, int]


class GeometricTransform(Transform):
    """The base of transforms that move pixels, and so must move masks, boxes and key points too.

    A subclass writes the `move_*` methods that it can. They get annotations with their own
    dimension first, `[N, ...]`, so that "..." broadcasts against the parameters as it does for
    images.

    Raises:
        TypeError: For a sample with a kind of annotation that the subclass cannot move.
        ValueError: For an annotation of another size than the image.
    """

    def output_size(self, size: Size) -> Size:
        """Return the result's (height, width). By default it is the input's.

        Args:
            size: The input's (height, width).
        """
        return size

    def move_masks(self, masks: Tensor, params: Params) -> Tensor:
        """Move masks as `run` moves images, but without interpolating.

        Args:
            masks: Float `[N, ..., 1, H, W]`.
            params: What `draw` made for the images.

        Raises:
            TypeError: Unless the subclass writes this method.
        """
        raise self._refusal("Mask")

    def move_points(self, points: Tensor, params: Params, size: Size) -> Tensor:
        """Return where points of the input lie in the result.

        Args:
            points: `[N, ..., 2]`, as (x, y) with pixel edges on the integers.
            params: What `draw` made for the images.
            size: The input's (height, width).

        Raises:
            TypeError: Unless the subclass writes this method.
        """
        raise self._refusal("KeyPoints")

    def move_boxes(self, boxes: Tensor, params: Params, size: Size) -> Tensor:
        """Return where boxes of the input lie in the result.

        Args:
            boxes: `[N, ..., 4]`, as (x0, y0, x1, y1) in pixels.
            params: What `draw` made for the images.
            size: The input's (height, width).

        Raises:
            TypeError: Unless the subclass writes this method.
        """
        raise self._refusal("BoundingBoxes")

    def _refusal(self, kind: str) -> TypeError:
        return TypeError(
            f"{type(self).__name__} cannot move {kind} with the image; take them out of the sample"
        )

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        super().check_inputs(flat_inputs)
        for image in find_images(flat_inputs)[:1]:
            for leaf in flat_inputs:
                if is_untyped(leaf) and leaf is not image and size_of(leaf) == size_of(image):
                    raise TypeError(
                        f"the sample holds a plain tensor of shape {list(leaf.shape)}, which would "
                        "not move with the image; wrap it in tv_tensors.Mask() or Image()"
                    )

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        params = super().make_params(flat_inputs)
        image, (shape, _) = find_images(flat_inputs)[0], shape_to_draw_for(flat_inputs)
        batch = list(image.shape[:-3]) if isinstance(image, Tensor) else []
        gaze_per_frame = "fixations" in params and params["fixations"].numel() > 2
        shared = math.prod(shape[:-3]) == 1 and not gaze_per_frame
        return {**params, "batch": batch, "shared": shared, "size": size_of(image)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if not isinstance(inpt, ANNOTATIONS):
            return super().transform(inpt, params)
        size = tuple(inpt.shape[-2:] if isinstance(inpt, tv_tensors.Mask) else inpt.canvas_size)
        if size != params["size"]:
            raise ValueError(
                f"{type(inpt).__name__} must have the image's size {params['size']}, got {size}"
            )
        params = on_device(params, inpt.device)
        if isinstance(inpt, tv_tensors.Mask):
            return self._transform_mask(inpt, params)
        if isinstance(inpt, tv_tensors.KeyPoints):
            return self._transform_points(inpt, params)
        return self._transform_boxes(inpt, params)

    def _transform_mask(self, mask: tv_tensors.Mask, params: dict[str, Any]) -> tv_tensors.Mask:
        values, leading = own_dimension_first(mask, 2, params)
        moved = on_labels(lambda planes: self.move_masks(planes, params), values)
        return tv_tensors.Mask(_restore(moved, leading, params))

    def _transform_points(self, points: tv_tensors.KeyPoints, params: dict[str, Any]) -> Tensor:
        values, leading = own_dimension_first(points, 1, params)
        # torchvision counts key points in pixel indices.
        moved = self.move_points(values.float() + 0.5, params, params["size"]) - 0.5
        moved = _as_dtype(_restore(moved, leading, params), points.dtype)
        return tv_tensors.wrap(moved, like=points, canvas_size=self.output_size(params["size"]))

    def _transform_boxes(self, boxes: tv_tensors.BoundingBoxes, params: dict[str, Any]) -> Tensor:
        if tv_tensors.is_rotated_bounding_format(boxes.format):
            raise self._refusal("rotated BoundingBoxes")
        if not params["shared"] and params["batch"]:
            raise self._refusal("BoundingBoxes of a batch, which do not name their image,")
        values, leading = own_dimension_first(boxes, 1, params)
        corners = tv_tensors.BoundingBoxFormat.XYXY
        values = v2_functional.convert_bounding_box_format(values.float(), boxes.format, corners)
        moved = _restore(self.move_boxes(values, params, params["size"]), leading, params)
        moved = v2_functional.convert_bounding_box_format(moved, corners, boxes.format)
        size = self.output_size(params["size"])
        wrapped = tv_tensors.wrap(_as_dtype(moved, boxes.dtype), like=boxes, canvas_size=size)
        return v2_functional.clamp_bounding_boxes(wrapped)


def on_labels(move: Callable[[Tensor], Tensor], labels: Tensor) -> Tensor:
    """Apply `move`, which takes float `[..., 1, H, W]`, to `[..., H, W]` of any dtype, exactly."""
    exact = torch.float32 if _fits_float32(labels) else torch.float64
    return move(labels.to(exact)[..., None, :, :])[..., 0, :, :].to(labels.dtype)


def box_landmarks(boxes: Tensor, centre: Tensor) -> Tensor:
    """`[9, ..., 2]`: the points of `boxes` that a radial warp about `centre` may send furthest.

    Edges bend, and reach furthest at their ends or where they pass nearest the centre.
    """
    low, high = boxes[..., :2], boxes[..., 2:]
    x, y = torch.stack(torch.broadcast_tensors(low, centre.clamp(low, high), high)).unbind(-1)
    return torch.stack(torch.broadcast_tensors(x[:, None], y), -1).flatten(0, 1)


def bounds_of(points: Tensor) -> Tensor:
    """The boxes, `[..., 4]`, around `points`, `[N, ..., 2]`."""
    return torch.cat([points.amin(0), points.amax(0)], -1)


def on_device(params: dict[str, Any], device: torch.device) -> dict[str, Any]:
    return {name: v.to(device) if isinstance(v, Tensor) else v for name, v in params.items()}


def own_dimension_first(
    annotation: Tensor, trailing: int, params: dict[str, Any]
) -> tuple[Tensor, list[int]]:
    """`[*batch, *own, *trailing]` as `[N, *batch, *trailing]`, and the leading shape it had."""
    values, batch = annotation.as_subclass(Tensor), params["batch"]
    leading, tail = list(values.shape[:-trailing]), values.shape[-trailing:]
    if params["shared"]:
        return values.reshape(math.prod(leading), *[1] * len(batch), *tail), leading
    if leading[: len(batch)] != batch:
        raise ValueError(
            f"{type(annotation).__name__} must start with the images' leading dimensions {batch}, "
            f"as each image moves in its own way; got shape {list(values.shape)}"
        )
    own = math.prod(leading[len(batch) :])
    return values.reshape(*batch, own, *tail).movedim(len(batch), 0), leading


def _restore(moved: Tensor, leading: list[int], params: dict[str, Any]) -> Tensor:
    dims = len(params["batch"])
    return moved.movedim(0, dims).reshape([*leading, *moved.shape[dims + 1 :]])


def _fits_float32(labels: Tensor) -> bool:
    if labels.dtype in (torch.int32, torch.int64) and labels.numel() > 0:
        return bool(labels.abs().max() <= 1 << 24)
    return labels.dtype != torch.float64


def _as_dtype(coordinates: Tensor, dtype: torch.dtype) -> Tensor:
    return (coordinates if dtype.is_floating_point else coordinates.round()).to(dtype)
