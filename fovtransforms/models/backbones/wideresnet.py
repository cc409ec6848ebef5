"""The wide residual network that the R-Blur paper trains on CIFAR-10."""

from torch import Tensor, nn


class WideBlock(nn.Module):
    """A pre-activation block whose second convolution carries the stride."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, stride, padding=1)
        self.shortcut = nn.Sequential()
        if stride != 1 or inputs != outputs:
            self.shortcut.append(nn.Conv2d(inputs, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv1(self.bn1(x).relu_())
        if self.stride != 1:
            # On the CPU, torch crashes on the gradient of a narrow, strided 1×1 convolution.
            x = x[..., :: self.stride, :: self.stride]
        return self.conv2(self.bn2(y).relu_()) + self.shortcut(x)


class WideResNet(nn.Module):
    """WideResNet-`depth`-`width` (Zagoruyko and Komodakis 2016); `depth` is 6n + 4."""

    def __init__(self, num_classes: int, depth: int = 22, width: float = 4) -> None:
        super().__init__()
        blocks, extra = divmod(depth - 4, 6)
        if extra or blocks < 1:
            raise ValueError(f"A WideResNet's depth is one of 10, 16, 22, 28 ..., not {depth}")

        def stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
            later = (WideBlock(outputs, outputs) for _ in range(blocks - 1))
            return nn.Sequential(WideBlock(inputs, outputs, stride), *later)

        narrow = max(round(16 * width), 1)
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1)
        self.layer1 = stage(16, narrow, 1)
        self.layer2 = stage(narrow, 2 * narrow, 2)
        self.layer3 = stage(2 * narrow, 4 * narrow, 2)
        self.bn1 = nn.BatchNorm2d(4 * narrow, momentum=0.9)
        self.head = nn.Linear(4 * narrow, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(self.conv1(images))))
        return self.head(self.bn1(x).relu_().mean((2, 3)))
