"""The authors' networks as functions of their state dicts, which share no code with ours.

Each weight is made up when it is first asked for, so running a function also writes its state dict.
"""

import torch
from torch.nn import functional as nn


class Weights(dict):
    def get_or_draw(self, key, *shape):
        if key not in self:
            fan_in = torch.Size(shape[1:]).numel()
            self[key] = torch.randn(shape) / fan_in**0.5 if shape[1:] else torch.rand(shape) + 0.2
        return self[key]

    def affine(self, name, *shape, bias=True):
        weight = self.get_or_draw(f"{name}.weight", *shape)
        return weight, self.get_or_draw(f"{name}.bias", shape[0]) if bias else None

    def conv(self, name, x, outputs, size, stride=1, bias=True):
        weights = self.affine(name, outputs, x.shape[1], size, size, bias=bias)
        return nn.conv2d(x, *weights, stride=stride, padding=1 if size == 3 else 0)

    def linear(self, name, x, outputs):
        return nn.linear(x, *self.affine(name, outputs, x.shape[-1]))

    def batch_norm(self, name, x):
        self[f"{name}.num_batches_tracked"] = torch.tensor(7)
        mean, var = (self.get_or_draw(f"{name}.running_{s}", x.shape[1]) for s in ("mean", "var"))
        return nn.batch_norm(x, mean, var, *self.affine(name, x.shape[1]))

    def layer_norm(self, name, x, eps=1e-5):
        return nn.layer_norm(x, x.shape[-1:], *self.affine(name, x.shape[-1]), eps)

    def normalise(self, x):
        mean = self["normalization_layer.mean"] = torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1)
        std = self["normalization_layer.std"] = torch.tensor([0.2, 0.3, 0.25]).view(1, 3, 1, 1)
        return (x - mean) / std


def wideresnet_16_half(w, images, classes):
    x = w.conv("resnet.conv1", w.normalise(images), 16, 3)
    for layer, (width, first_stride) in enumerate([(8, 1), (16, 2), (32, 2)], 1):
        for block, stride in enumerate([first_stride, 1]):
            at = f"resnet.layer{layer}.{block}"
            y = w.conv(f"{at}.conv1", w.batch_norm(f"{at}.bn1", x).relu(), width, 3)
            y = w.conv(f"{at}.conv2", w.batch_norm(f"{at}.bn2", y).relu(), width, 3, stride)
            x = y + (x if block else w.conv(f"{at}.shortcut.0", x, width, 1, stride))
    x = nn.avg_pool2d(w.batch_norm("resnet.bn1", x).relu(), 8)
    return w.linear("classifier", x.flatten(1), classes)


def xresnet_18_eighth(w, images, classes, after_v1=False):
    def unit(name, x, outputs, size=3, stride=1):
        return w.batch_norm(f"{name}.1", w.conv(f"{name}.0", x, outputs, size, stride, bias=False))

    x = images if after_v1 else unit("resnet.0", w.normalise(images), 32, stride=2).relu()
    x = unit("resnet.2", unit("resnet.1", x, x.shape[1]).relu(), 64).relu()
    x = x if after_v1 else nn.max_pool2d(x, 3, 2, 1)
    for module, width in [(4, 8), (5, 16), (6, 32), (7, 64)]:
        for block in (0, 1):
            at, halves = f"resnet.{module}.{block}", module > 4 and block == 0
            y = unit(f"{at}.convpath.0", x, width, stride=1 + halves).relu()
            y = unit(f"{at}.convpath.1", y, width)
            if halves:
                x = unit(f"{at}.idpath.1", nn.avg_pool2d(x, 2, ceil_mode=True), width, 1)
            elif block == 0:
                x = unit(f"{at}.idpath.0", x, width, 1)
            x = (x + y).relu()
    return w.linear("classifier", x.mean((2, 3)), classes)


def mixer_2_16(w, images, classes):
    def mlp(name, x, hidden):
        y = nn.gelu(w.linear(f"{name}.mlp.0", x, hidden))
        return w.linear(f"{name}.mlp.3", y, x.shape[-1])

    patches = w.conv("patch_gen.conv_model.0", w.normalise(images), 16, 16, 16)
    x = w.layer_norm("layernorm", patches.flatten(2).transpose(1, 2))
    for at in ("mixer_blocks.0", "mixer_blocks.1"):
        y = x + mlp(f"{at}.spatial_mlp", x.transpose(1, 2), 8).transpose(1, 2)
        y = y + mlp(f"{at}.channel_mlp", w.layer_norm(f"{at}.layernorm2", y), 64)
        x = w.layer_norm(f"{at}.layernorm1", y)
    return w.linear("classifier.layer", x.mean(1), classes)


def vit_2_16(w, images, classes):
    at = "vit.vit.embeddings"
    x = w.conv(f"{at}.patch_embeddings.projection", 2 * images - 1, 16, 16, 16).flatten(2).mT
    x = torch.cat([w.get_or_draw(f"{at}.cls_token", 1, 1, 16).expand(len(x), 1, 16), x], 1)
    x = x + w.get_or_draw(f"{at}.position_embeddings", 1, *x.shape[1:])
    for at in ("vit.vit.encoder.layer.0", "vit.vit.encoder.layer.1"):
        y = w.layer_norm(f"{at}.layernorm_before", x, 1e-12)
        q, k, v = (
            w.linear(f"{at}.attention.attention.{part}", y, 16).unflatten(2, (8, 2)).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        y = ((q @ k.mT / 2**0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)
        x = x + w.linear(f"{at}.attention.output.dense", y, 16)
        y = w.linear(
            f"{at}.intermediate.dense", w.layer_norm(f"{at}.layernorm_after", x, 1e-12), 64
        )
        x = x + w.linear(f"{at}.output.dense", nn.gelu(y), 16)
    return w.linear("vit.classifier", w.layer_norm("vit.vit.layernorm", x, 1e-12)[:, 0], classes)
