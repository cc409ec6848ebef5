import torch
from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, BoundingBoxFormat

from ..core.resample import number_images
from ._checks import as_coordinates, as_int64, as_pair, check_images, refuse_gradient
from ._types import is_plain, on_pixels


def glimpse(
    images: Tensor,
    boxes: Tensor,
    size: int | list[int],
    index: Tensor | None = None,
    sampling: str = "bilinear",
    antialias: bool = False,
) -> Tensor:
    """Crop boxes from images and resize them, without copying an image for each box.

    For whole-pixel boxes this equals cropping, with zeros for any overhang, and then torch's
    `interpolate`. An empty box gives black. Gradients reach the images, not the boxes.

    Args:
        images: `[..., C, H, W]`, with 1 to 4 channels.
        boxes: `[..., 4]`, as (x0, y0, x1, y1) in pixels. They may be fractional.
        size: The side of each glimpse, or its (height, width).
        index: Integers in the shape of the boxes' leading dimensions: box n is cut from image
            `index[n]`, counted over the images' leading dimensions. Without it, boxes broadcast
            against images.
        sampling: "bilinear", or "nearest" for masks.
        antialias: As in `interpolate`: whether the bilinear filter widens where a box shrinks. A
            pixel on the edge of a fractional box then counts by the share that the box covers.

    Raises:
        ValueError: For shapes or values outside the above. A box that is inverted or not finite, or
            an index out of range, is an error where a CPU kernel meets it; elsewhere that glimpse
            comes out NaN.

    Example:
        >>> boxes = torch.tensor([[0, 0, 20, 20], [-5, 8, 40, 60], [30, 30, 34, 34]])
        >>> glimpse(torch.rand(2, 3, 64, 64), boxes, 16, index=torch.tensor([0, 0, 1])).shape
        torch.Size([3, 3, 16, 16])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(glimpse, images, boxes, size, index, sampling, antialias)
    check_images(images)
    height, width = as_pair("size", size)
    check_interpolation(sampling)
    if not torch.jit.is_scripting():
        require_corners(boxes)
    if index is None:
        boxes, index = as_coordinates("boxes", boxes, 4, images), number_images(images)
    else:
        boxes = as_coordinates("boxes", boxes, 4, images, broadcast=False)
        index = as_int64("index", index, images)
        if index.shape != boxes.shape[:-1]:
            raise ValueError(
                f"index must have shape {list(boxes.shape[:-1])}, one for each box, "
                f"got {list(index.shape)}"
            )
    refuse_gradient("boxes", boxes)
    return torch.ops.fovtransforms.glimpse(
        images, boxes, index, height, width, sampling == "nearest", antialias
    )


def check_interpolation(sampling: str) -> None:
    if sampling not in ["bilinear", "nearest"]:
        raise ValueError(f'sampling must be "bilinear" or "nearest", got {sampling}')


def require_corners(boxes: object) -> None:
    if isinstance(boxes, BoundingBoxes) and boxes.format != BoundingBoxFormat.XYXY:
        raise ValueError(f"boxes must be in the format XYXY, got {boxes.format.name}")
