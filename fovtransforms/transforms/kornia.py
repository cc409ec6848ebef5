"""Our transforms inside kornia's `AugmentationSequential`. Needs the extra "kornia"."""

from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._utils.extras import require
from . import AffineViews, CorticalCrops, ForegroundComposite, grabcut
from ._geometric import GeometricTransform, Params, on_device
from ._transform import Transform

if TYPE_CHECKING:
    from kornia import augmentation
else:
    augmentation = require("kornia.augmentation", "kornia")


class KorniaAdapter(augmentation.IntensityAugmentationBase2D):
    """Gives a transform kornia's replay (`params=`), `same_on_batch` and `p`.

    Geometric transforms move masks and key points, and refuse boxes. As a warp or a shuffle has no
    matrix, the container's `inverse` and `transform_matrix` pass over them.

    Args:
        transform: Any of ours that returns one image for each.
        p: The probability of transforming an image.
        same_on_batch: Whether one draw serves the whole batch.
        keepdim: Whether `[C, H, W]` stays so, and does not become `[1, C, H, W]`.

    Raises:
        TypeError: For any other transform.
        ImportError: For a geometric transform under a kornia older than 0.9.

    Example:
        >>> from kornia.augmentation import AugmentationSequential
        >>> from fovtransforms import RBlur
        >>> AugmentationSequential(KorniaAdapter(RBlur()))(torch.rand(8, 3, 32, 32)).shape
        torch.Size([8, 3, 32, 32])
    """

    def __init__(
        self,
        transform: Transform,
        p: float = 1.0,
        same_on_batch: bool = False,
        keepdim: bool = False,
    ) -> None:
        if not isinstance(transform, Transform) or isinstance(
            transform, CorticalCrops | AffineViews
        ):
            raise TypeError(
                "transform must be one of fovtransforms that returns one image for each, "
                f"got {type(transform).__name__}"
            )
        installed = tuple(map(int, version("kornia").split(".")[:2]))
        if isinstance(transform, GeometricTransform) and installed < (0, 9):
            raise ImportError(
                f"{type(transform).__name__} needs kornia 0.9 or later, as older ones "
                "leave key points behind: pip install --upgrade kornia"
            )
        super().__init__(p=p, same_on_batch=same_on_batch, keepdim=keepdim)
        self.transform = transform

    def generate_parameters(self, shape: tuple[int, ...]) -> Params:
        count, channels, height, width = map(int, shape)
        drawn = [1 if self.same_on_batch else count, channels, height, width]
        params = self.transform.draw(drawn, self.device)
        params = {name: values.expand(count, *values.shape[1:]) for name, values in params.items()}
        if isinstance(self.transform, GeometricTransform):
            # The container reads this to draw for the transforms that follow.
            size = torch.tensor(self.transform.output_size((height, width)))
            if size.tolist() != [height, width]:
                params["output_size"] = size.expand(count, 2)
        return params

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        params = on_device(params, input.device)
        if isinstance(self.transform, ForegroundComposite):
            params["masks"] = grabcut(input)
        return self.transform.run(input, params)

    def apply_transform_mask(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        if not isinstance(self.transform, GeometricTransform):
            return input
        if isinstance(self.transform, ForegroundComposite):
            raise TypeError("ForegroundComposite cannot move masks in kornia; use its .at method")
        planes = input.movedim(1, 0)[:, :, None]
        moved = self.transform.move_masks(planes, on_device(params, input.device))
        return moved[:, :, 0].movedim(0, 1)

    def apply_transform_keypoint(
        self, input: Any, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Any:
        if not isinstance(self.transform, GeometricTransform):
            return input
        height, width = params["forward_input_shape"][-2:].tolist()
        # kornia counts in pixel indices, except under the key "keypoints_edge".
        shift = 0.0 if getattr(input, "_edge_frame", False) else 0.5
        points = input.data.reshape(len(params["batch_prob"]), -1, 2).movedim(1, 0) + shift
        moved = self.transform.move_points(
            points, on_device(params, points.device), (height, width)
        )
        return type(input)((moved.movedim(0, 1) - shift).reshape_as(input.data).to(input.data))

    def apply_transform_box(
        self, input: Any, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Any:
        if isinstance(self.transform, GeometricTransform):
            raise TypeError(f"{type(self.transform).__name__} cannot move kornia's Boxes")
        return input
