import torch
from torch import Tensor

from ._checks import as_int64, as_pair, check_images, check_per_image
from ._types import is_plain, on_pixels


def shuffle_patches(images: Tensor, grid: int | list[int], permutation: Tensor) -> Tensor:
    """Cut images into a grid of equal patches, and rearrange those.

    A patch is (H // rows, W // columns) pixels. What that leaves over at the bottom and the right
    stays in place, so every pixel is kept, and `permutation.argsort()` restores the image.

    Args:
        images: `[..., C, H, W]`, with 1 to 4 channels.
        grid: The number of patches a side, or (rows, columns); at most (H, W).
        permutation: Integers `[..., rows · columns]`. Counting along rows, patch i of the result is
            patch `permutation[..., i]` of the input.

    Raises:
        ValueError: For shapes or values outside the above. Only a CPU kernel checks the values of
            `permutation`; elsewhere a patch out of range comes out NaN.

    Example:
        >>> shuffle_patches(torch.arange(5.0).view(1, 1, 5), [1, 2], torch.tensor([1, 0]))
        tensor([[[2., 3., 0., 1., 4.]]])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(shuffle_patches, images, grid, permutation)
    check_images(images)
    rows, columns = as_pair("grid", grid)
    check_grid(rows, columns, images.size(-2), images.size(-1))
    permutation = as_int64("permutation", permutation, images)
    check_per_image("permutation", permutation, [rows * columns], images)
    return torch.ops.fovtransforms.shuffle_patches(images, permutation, rows, columns)


def check_grid(rows: int, columns: int, height: int, width: int) -> None:
    if rows > height or columns > width:
        raise ValueError(f"grid must be at most the images' {height}x{width}, got {rows}x{columns}")
