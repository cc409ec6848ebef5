from torch import Tensor

from ..functional import affine_views
from ._geometric import GeometricTransform


class AffineViews(GeometricTransform):
    """The five fixed views of the R-Blur paper's "RandAffine" control.

    Images `[..., C, H, W]` become `[..., 5, C, H, W]`, and a PIL image becomes a list. It takes no
    arguments and draws nothing; see `functional.affine_views`.

    Raises:
        TypeError: For a sample that holds masks, boxes or key points.
    """

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        return affine_views(images)
