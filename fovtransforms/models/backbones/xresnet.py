"""The ResNet-D variant that the R-Blur paper trains on Ecoset and ImageNet."""

from torch import Tensor, nn

_BLOCKS_BY_DEPTH = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}


def _unit(inputs: int, outputs: int, size: int, stride: int = 1, scale: float = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    norm = nn.BatchNorm2d(outputs)
    nn.init.kaiming_normal_(conv.weight)
    nn.init.constant_(norm.weight, scale)
    return nn.Sequential(conv, norm)


def _active_unit(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return _unit(inputs, outputs, 3, stride).append(nn.ReLU(inplace=True))


class XBlock(nn.Module):
    """A basic block that starts as its skip path, which pools where it would stride."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.convpath = nn.Sequential(
            _active_unit(inputs, outputs, stride), _unit(outputs, outputs, 3, scale=0)
        )
        self.idpath = nn.Sequential()
        if stride != 1:
            self.idpath.append(nn.AvgPool2d(stride, ceil_mode=True))
        if inputs != outputs:
            self.idpath.append(_unit(inputs, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (self.convpath(x) + self.idpath(x)).relu_()


class XResNet(nn.Module):
    """XResNet-`depth` (He et al. 2019) with every stage, but not the stem, `width` times as wide.

    `trunk[:4]` is the stem and `trunk[4:]` are the four stages. With `after_v1` the input is a
    VOneBlock's 64 channels, already at a quarter of the size, and the stem does not shrink it.
    """

    def __init__(
        self, num_classes: int, depth: int = 18, width: float = 2, after_v1: bool = False
    ) -> None:
        super().__init__()
        if depth not in _BLOCKS_BY_DEPTH:
            raise ValueError(f"An XResNet's depth is one of {list(_BLOCKS_BY_DEPTH)}, not {depth}")
        stem = 64 if after_v1 else 32
        self.trunk = nn.Sequential(
            nn.Identity() if after_v1 else _active_unit(3, stem, stride=2),
            _active_unit(stem, stem),
            _active_unit(stem, 64),
            nn.Identity() if after_v1 else nn.MaxPool2d(3, stride=2, padding=1),
        )
        inputs = 64
        for stage, blocks in enumerate(_BLOCKS_BY_DEPTH[depth]):
            outputs = max(round(64 * width), 1) * 2**stage
            first = XBlock(inputs, outputs, stride=2 if stage else 1)
            later = (XBlock(outputs, outputs) for _ in range(blocks - 1))
            self.trunk.append(nn.Sequential(first, *later))
            inputs = outputs
        self.head = nn.Linear(inputs, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.trunk(images).mean((2, 3)))
