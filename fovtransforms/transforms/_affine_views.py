from torch import Tensor

from ..functional import affine_views
from ._geometric import GeometricTransform


class AffineViews(GeometricTransform):
    """The five fixed views of "RandAffine"; see `functional.affine_views`.

    Masks, boxes and key points are refused.
    """

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        return affine_views(images)
