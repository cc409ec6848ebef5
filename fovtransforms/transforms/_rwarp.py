from torch import Tensor

from ..core.rwarp import slip, warp_geometry
from ..functional import rwarp, rwarp_points
from ..functional._rwarp import check_sampling
from ._fixating import FixatingTransform, Fixation
from ._geometric import GeometricTransform, Params, Size, bounds_of, box_landmarks


class RWarp(GeometricTransform, FixatingTransform):
    """R-Warp (Vuyyuru et al. 2020): magnify around a fixation, and shrink the periphery.

    Masks and key points move with the image. A box becomes the smallest one around its warped area.

    Args:
        fixation: "random", "center", "keypoints" or an (x, y) pair in pixels, as in `RBlur`.
        sampling: "bilinear", "nearest" or "published"; see `functional.rwarp`.

    Raises:
        ValueError: For arguments outside the above, or images whose longer side is under 6 pixels.

    Example:
        >>> import torch
        >>> RWarp()(torch.rand(8, 3, 64, 64)).shape
        torch.Size([8, 3, 64, 64])
    """

    def __init__(self, fixation: Fixation = "random", sampling: str = "bilinear") -> None:
        super().__init__(fixation)
        check_sampling(sampling)
        self.sampling = sampling

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        return rwarp(images, params["fixations"], self.sampling)

    def output_size(self, size: Size) -> Size:
        return (max(size), max(size)) if self.sampling == "published" else size

    def move_masks(self, masks: Tensor, params: Params) -> Tensor:
        sampling = "nearest" if self.sampling == "bilinear" else self.sampling
        return rwarp(masks, params["fixations"].detach(), sampling)

    def move_points(self, points: Tensor, params: Params, size: Size) -> Tensor:
        return rwarp_points(points, params["fixations"], size, self.sampling)

    def move_boxes(self, boxes: Tensor, params: Params, size: Size) -> Tensor:
        centre = (
            warp_geometry(params["fixations"], *size, self.sampling)[1] + 0.5 - slip(self.sampling)
        )
        return bounds_of(self.move_points(box_landmarks(boxes, centre), params, size))
