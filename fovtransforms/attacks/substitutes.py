"""Models that classify like another, but with a substitute gradient."""

import copy
import warnings

from torch import Tensor, nn


class _StraightThrough(nn.Module):
    def __init__(self, transform: nn.Module) -> None:
        super().__init__()
        self.transform = transform

    def forward(self, images: Tensor) -> Tensor:
        return _with_gradient_of(images, self.transform(images.detach()))

    def at(self, images: Tensor, fixations: Tensor) -> Tensor:
        views = self.transform.at(images.detach(), fixations)  # type: ignore[operator]
        return _with_gradient_of(images, views)


def _with_gradient_of(images: Tensor, views: Tensor) -> Tensor:
    if views.shape[-3:] != images.shape[-3:]:
        raise ValueError(
            f"The front end turns {list(images.shape[-3:])} into {list(views.shape[-3:])}, so the "
            "identity cannot stand in for its gradient"
        )
    return views.detach() + (images - images.detach())


def straight_through(model: nn.Module) -> nn.Module:
    """Return a model with the same weights and logits, whose `front_end` passes gradients as is.

    If attacking it does better than attacking `model`, the front end's own gradient misleads. A
    model without a `front_end` is refused. One whose `front_end` is the identity, as in a plain
    classifier or one with a VOneBlock, comes back as it is, with a warning.
    """
    front_end = getattr(model, "front_end", None)
    if not isinstance(front_end, nn.Module):
        raise ValueError(f"A {type(model).__name__} has no front_end to pass gradients through")
    if isinstance(front_end, nn.Identity):
        warnings.warn(
            f"This {type(model).__name__}'s front_end is the identity, so straight_through changes "
            "nothing: the attack gets the model's own gradient",
            stacklevel=2,
        )
        return model
    # A deep copy, since a policy may refer back to its model; but of the modules, not the weights.
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    twin = copy.deepcopy(model, shared)
    twin.front_end = _StraightThrough(twin.get_submodule("front_end"))
    return twin
