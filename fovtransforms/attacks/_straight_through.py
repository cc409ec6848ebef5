"""Models that classify like another, but with a substitute gradient."""

from torch import Tensor, nn

from ..models.state import copy_modules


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

    If attacking it does better than attacking `model`, the front end's own gradient misleads.

    Args:
        model: It, or a module within it, has a module `front_end` that keeps the images' shape.
            It is left unchanged.

    Raises:
        ValueError: If there is no `front_end`, or just the identity of a plain or VOneBlock
            classifier. The returned model raises it for a front end that changes the shape.
    """
    twin = copy_modules(model)  # all of them, since a policy may refer back to its model
    owners = [part for part in twin.modules() if _has_front_end(part)]
    if not owners:
        raise ValueError(
            f"This {type(model).__name__} has no front_end to pass gradients through. Give your "
            "module the steps to bypass as its attribute front_end, and call that in forward"
        )
    for owner in owners:
        owner.front_end = _StraightThrough(owner.get_submodule("front_end"))
    return twin


def _has_front_end(module: nn.Module) -> bool:
    front_end = getattr(module, "front_end", None)
    return isinstance(front_end, nn.Module) and not isinstance(front_end, nn.Identity)
