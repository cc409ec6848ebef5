"""TGR against transformers that are written out here, with each edit where it was published."""

import pytest
import torch
from timm.models import Cait, PoolingVisionTransformer, VisionTransformer, create_model
from timm.models.vision_transformer import ParallelScalingBlock
from torch import nn

from fovtransforms import attacks
from fovtransforms.attacks._tgr import regularised
from fovtransforms.models.backbones import Normalise

SMALL = {"img_size": (16, 24), "patch_size": 4, "num_classes": 5}
NETWORKS = {
    "vit": lambda: VisionTransformer(**SMALL, embed_dim=16, depth=3, num_heads=4),
    "pit": lambda: PoolingVisionTransformer(
        **SMALL, stride=4, base_dims=(4, 4, 4), depth=(1, 2, 1), heads=(2, 4, 8)
    ),
    "cait": lambda: Cait(**SMALL, embed_dim=16, depth=2, num_heads=4, init_values=1.0),
}


@pytest.fixture(params=NETWORKS)
def model(request):
    network = NETWORKS[request.param]()
    for weight in network.parameters():  # or the branches would add next to nothing
        weight.data += 0.3 * torch.randn_like(weight)
    return nn.Sequential(Normalise([0.5] * 3, [0.25] * 3), network).double().eval()


@pytest.fixture
def batch():
    return torch.randint(256, [3, 3, 16, 24]).double() / 255, torch.tensor([0, 3, 4])


class Edited(torch.autograd.Function):
    """The identity, whose gradient is scaled and then given to `rule`, one image at a time."""

    @staticmethod
    def forward(ctx, values, scale, rule):
        ctx.scale, ctx.rule = scale, rule
        return values.clone()

    @staticmethod
    def backward(ctx, gradient):
        scaled = ctx.scale * gradient.contiguous().numpy()
        for image in scaled:
            ctx.rule(image)
        return torch.from_numpy(scaled), None, None


def token_rule(tokens):
    for channel in tokens.T:
        channel[[channel.argmax(), channel.argmin()]] = 0


def map_rule(heads):
    for head in heads:
        for place in (head.argmax(), head.argmin()):
            row, column = divmod(place, len(head))
            head[row, :] = head[:, column] = 0


def head_rule(heads):
    token_rule(heads[:, 0])  # heads × keys


def split(attention, tokens):
    return tokens.unflatten(2, (attention.num_heads, -1)).transpose(1, 2)


def mix(linear, maps):
    return torch.einsum("bhij,gh->bgij", maps, linear.weight) + linear.bias[:, None, None]


def self_attention(attention, tokens, **_):
    parts = Edited.apply(attention.qkv(tokens), 0.75, token_rule).chunk(3, 2)
    queries, keys, values = (split(attention, part) for part in parts)
    scores = queries @ keys.mT / keys.shape[3] ** 0.5
    if hasattr(attention, "proj_w"):
        maps = mix(attention.proj_w, mix(attention.proj_l, scores).softmax(3))
        maps = Edited.apply(maps, 0.25, map_rule)
    else:
        maps = Edited.apply(scores, 0.25, map_rule).softmax(3)
    return attention.proj((maps @ values).transpose(1, 2).flatten(2))


def class_attention(attention, tokens):
    keys = split(attention, Edited.apply(attention.k(tokens), 0.75, token_rule))
    values = split(attention, Edited.apply(attention.v(tokens), 0.75, token_rule))
    scores = split(attention, attention.q(tokens[:, :1])) @ keys.mT / keys.shape[3] ** 0.5
    maps = Edited.apply(scores, 0.25, head_rule).softmax(3)
    return attention.proj((maps @ values).transpose(1, 2).flatten(2))


def perceptron(mlp, tokens):
    return Edited.apply(mlp.fc2(mlp.act(mlp.fc1(tokens))), 0.5, token_rule)


def write_out(model, monkeypatch):
    for name, module in model.named_modules():
        if name.endswith((".attn", ".mlp")) and "blocks_token_only.0" not in name:
            attention = class_attention if "token_only" in name else self_attention
            forward = perceptron if name.endswith("mlp") else attention
            monkeypatch.setattr(module, "forward", forward.__get__(module))


def gradient(model, images, labels):
    images = images.clone().requires_grad_()
    loss = nn.functional.cross_entropy(model(images), labels, reduction="sum")
    return torch.autograd.grad(loss, images)[0]


def state(model):
    return [
        (len(m._forward_hooks), len(m._forward_pre_hooks), getattr(m, "fused_attn", None))
        for m in model.modules()
    ]


def test_edits_the_published_gradients_although_attention_is_fused(model, batch, monkeypatch):
    assert any(fused for *_, fused in state(model))
    plain, logits = gradient(model, *batch), model(batch[0])
    with regularised(model):
        ours = gradient(model, *batch)
        torch.testing.assert_close(model(batch[0]), logits)
    write_out(model, monkeypatch)
    torch.testing.assert_close(model(batch[0]), logits)
    torch.testing.assert_close(ours, gradient(model, *batch), rtol=1e-7, atol=1e-12)
    assert (ours.sign() != plain.sign()).double().mean() > 0.1


def test_is_mim_on_those_gradients_and_truncates(model, batch, monkeypatch):
    ours, exact = attacks.tgr(model, *batch), attacks.tgr(model, *batch, truncate=False)
    published = {"eps": 16 / 255, "steps": 10, "step_size": 1.6 / 255}
    assert (exact != attacks.mim(model, *batch, **published)).double().mean() > 0.1
    write_out(model, monkeypatch)
    torch.testing.assert_close(exact, attacks.mim(model, *batch, **published))
    torch.testing.assert_close(255 * ours, (255 * exact).round(decimals=6).floor())


def test_an_image_does_not_depend_on_its_batch(model, batch):
    images, labels = batch
    alone = attacks.tgr(model, images[2:], labels[2:], steps=3)
    assert torch.equal(attacks.tgr(model, images, labels, steps=3)[2:], alone)


def test_is_undone_afterwards_and_after_an_error(model, batch):
    before, plain = state(model), gradient(model, *batch)
    attacks.tgr(model, *batch, steps=1)
    with pytest.raises(RuntimeError, match="out of bounds"):
        attacks.tgr(model, batch[0], batch[1] + 5)
    assert state(model) == before
    assert torch.equal(gradient(model, *batch), plain)


def test_acts_under_autocast_and_checkpointing(model, batch):
    images, labels = batch[0].float(), batch[1]
    with regularised(model.float()):
        expected = gradient(model, images, labels)
        with torch.autocast("cpu", torch.bfloat16):
            rough = gradient(model, images, labels)
        if not isinstance(model[1], PoolingVisionTransformer):  # which has none
            model[1].set_grad_checkpointing()
        torch.testing.assert_close(gradient(model, images, labels), expected)
    plain = gradient(model, images, labels)
    assert (rough - expected).norm() < (rough - plain).norm() / 2


def test_refuses_other_architectures(batch):
    with pytest.raises(ValueError, match="ViT, PiT and CaiT, and this ResNet"):
        attacks.tgr(create_model("test_resnet"), *batch)
    parallel = VisionTransformer(
        **SMALL, embed_dim=16, depth=1, num_heads=4, block_fn=ParallelScalingBlock
    )
    both = nn.Sequential(NETWORKS["vit"](), parallel)
    before = state(both)
    with pytest.raises(ValueError, match="ParallelScalingBlock"):
        attacks.tgr(both, *batch)
    assert state(both) == before


@pytest.mark.slow
def test_acts_on_a_model_that_has_been_compiled(model, batch):
    compiled = torch.compile(model, backend="aot_eager")
    attacks.mim(compiled, *batch, 0.1, 1)
    assert torch.equal(attacks.tgr(compiled, *batch), attacks.tgr(model, *batch))
