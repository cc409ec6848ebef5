"""Token gradient regularisation (Zhang et al. 2023): MIM with a transformer's gradients edited."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._utils.checks import check_count
from .._utils.extras import require
from ._mim import with_momentum
from ._pgd import Climb

_ATTENTION_SCALE, _QKV_SCALE, _MLP_SCALE = 0.25, 0.75, 0.5
_ROUNDING = 1e-3  # of a level, so that a pixel that is on one does not fall to the next

Edit = Callable[[Tensor], Tensor]


def _extremes(values: Tensor, dim: int) -> Tensor:
    # On a CPU these are quicker than argmax and argmin.
    return torch.stack([values.max(dim).indices, values.min(dim).indices], dim)


def _token_rule(gradient: Tensor, scale: float) -> Tensor:
    """Scale, and zero the largest and the smallest entry along the axis after the batch's."""
    return (gradient * scale).scatter_(1, _extremes(gradient, 1), 0)


def _map_rule(gradient: Tensor) -> Tensor:
    """Scale `[B, heads, N, N]`, and zero the row and column of each head's two extremes."""
    places, tokens = _extremes(gradient.flatten(2), 2), gradient.shape[3]
    rows = gradient.new_full(gradient.shape[:3], _ATTENTION_SCALE).scatter_(2, places // tokens, 0)
    columns = gradient.new_ones(gradient.shape[:3]).scatter_(2, places % tokens, 0)
    return (gradient * rows[..., None]).mul_(columns[..., None, :])


def _heads_last_map_rule(gradient: Tensor) -> Tensor:
    return _map_rule(gradient.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class _Edits(ExitStack):
    """Changes to a network's back-propagation, which are undone on exit.

    Modules' own backward hooks would see other gradients than the published ones, so each forward
    pass hooks the tensors that it makes.
    """

    def output(self, module: nn.Module, edit: Edit) -> None:
        def attach(_module: nn.Module, _inputs: Any, output: Tensor) -> None:
            if output.requires_grad:
                output.register_hook(edit)

        self.enter_context(module.register_forward_hook(attach))

    def scores(self, attention: Any, edit: Edit) -> None:
        """Edit the gradient that leaves the softmax, which fused attention would not expose."""

        def attach(_module: nn.Module, inputs: tuple[Tensor]) -> None:
            if (softmax := inputs[0].grad_fn) is not None:
                softmax.register_hook(lambda leaving, _: (edit(leaving[0]),))

        self.callback(setattr, attention, "fused_attn", attention.fused_attn)
        attention.fused_attn = False
        self.enter_context(attention.attn_drop.register_forward_pre_hook(attach))

    def tokens(self, block: Any, *projections: nn.Module) -> None:
        for projection in projections:
            self.output(projection, partial(_token_rule, scale=_QKV_SCALE))
        self.output(block.mlp, partial(_token_rule, scale=_MLP_SCALE))

    def vit(self, blocks: Any, plain_attention: type) -> None:
        for block in blocks:
            if type(getattr(block, "attn", None)) is not plain_attention:
                raise ValueError(f"TGR needs plain attention, unlike this {type(block).__name__}'s")
            self.scores(block.attn, _map_rule)
            self.tokens(block, block.attn.qkv)

    def cait(self, network: Any) -> None:
        for block in network.blocks:
            self.output(block.attn.proj_w, _heads_last_map_rule)
            self.tokens(block, block.attn.qkv)
        for block in network.blocks_token_only[1:]:  # As published, the first is left alone.
            # There is one query, so each key loses two heads.
            self.scores(block.attn, partial(_token_rule, scale=_ATTENTION_SCALE))
            self.tokens(block, block.attn.k, block.attn.v)


@contextmanager
def regularised(model: nn.Module) -> Iterator[None]:
    """Back-propagate as TGR does through each ViT, PiT and CaiT within `model`."""
    zoo = require("timm", "evaluate").models
    kinds = zoo.VisionTransformer, zoo.PoolingVisionTransformer, zoo.Cait
    networks: list[Any] = [module for module in model.modules() if isinstance(module, kinds)]
    if not networks:
        raise ValueError(
            f"TGR is defined for timm's ViT, PiT and CaiT, and this {type(model).__name__} holds "
            "none of them. mim is the same attack without the edited gradients"
        )
    # Compiled code would not notice the new hooks.
    with _Edits() as edits, torch.compiler.set_stance("force_eager"):
        for network in networks:
            if isinstance(network, zoo.Cait):
                edits.cait(network)
            else:
                for stage in getattr(network, "transformers", [network]):
                    edits.vit(stage.blocks, zoo.vision_transformer.Attention)
        yield


def tgr(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    eps: float = 16 / 255,
    steps: int = 10,
    *,
    step_size: float | None = None,
    decay: float = 1.0,
    truncate: bool = True,
) -> Tensor:
    """Token gradient regularisation (Zhang et al. 2023), a transfer attack on transformers.

    It is `mim`, with each image's most extreme tokens dropped from the gradient in every block.

    Args:
        model: timm's ViT, PiT or CaiT, or a module that holds one, from images in [0, 1] to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The L∞ budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.
        steps: The number of gradient steps.
        step_size: In the units of `eps`; by default `eps` / `steps`.
        decay: The share of the earlier gradients that each step keeps.
        truncate: As published, round the result down to 8 bits wherever the budget allows. Turn it
            off for a budget of only a level or two.

    Returns:
        Each image's last iterate, in [0, 1] and within `eps` of `images`.

    Raises:
        ValueError: For any other architecture, normalised images, a value out of range, or shapes
            that do not agree.
        TypeError: For images that are not float32 or float64.
    """
    check_count("steps", steps)
    step_size = eps / steps if step_size is None else step_size
    climb = Climb.of(model, images, labels, eps, steps, step_size)
    with regularised(model):
        found = climb.along(with_momentum(climb.target.direction, decay))
    return climb.ball.project((255 * found + _ROUNDING).floor() / 255) if truncate else found
