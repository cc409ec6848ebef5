from collections.abc import Sequence

import torch
from torch import Tensor

from ..functional import shuffle_patches
from ..functional._checks import parse_pair
from ..functional._shuffle import check_grid
from ._geometric import GeometricTransform, Params, Size


class PatchShuffle(GeometricTransform):
    """Cut each image into a grid of patches and permute them at random, never to the identity.

    Pixels that the grid leaves over, at the bottom and the right, stay in place. Masks and key
    points move with their patches; boxes are refused.

    Args:
        grid: The number of patches a side, or (rows, columns).

    Raises:
        ValueError: For a grid with more rows or columns than the images have pixels.
        TypeError: For a sample that holds boxes.

    Example:
        >>> PatchShuffle(3)(torch.rand(8, 3, 224, 224)).shape
        torch.Size([8, 3, 224, 224])
    """

    def __init__(self, grid: int | Sequence[int] = 4) -> None:
        super().__init__()
        self.grid = parse_pair("grid", grid)

    def draw(self, shape: list[int], device: torch.device) -> dict[str, Tensor]:
        check_grid(self.grid[0], self.grid[1], shape[-2], shape[-1])
        count = self.grid[0] * self.grid[1]
        order = torch.rand(shape[:-3] + [count], dtype=torch.float32, device=device).argsort()  # noqa: RUF005
        unmoved = (order == torch.arange(count, device=device)).all(-1, keepdim=True)
        return {"permutations": (order + unmoved) % count}

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        return shuffle_patches(images, self.grid, params["permutations"])

    def move_masks(self, masks: Tensor, params: Params) -> Tensor:
        return self.run(masks, params)

    def move_points(self, points: Tensor, params: Params, size: Size) -> Tensor:
        rows, columns = self.grid
        patch = points.new_tensor([size[1] // columns, size[0] // rows])
        cells = (points / patch).floor()
        on_grid = ((cells >= 0) & (cells < points.new_tensor([columns, rows]))).all(-1, True)
        sources = (cells[..., 1:] * columns + cells[..., :1]).where(on_grid, 0).long()
        targets = params["permutations"].argsort()[None].take_along_dim(sources, -1)
        moved = points + (torch.cat([targets % columns, targets // columns], -1) - cells) * patch
        return moved.where(on_grid, points)
