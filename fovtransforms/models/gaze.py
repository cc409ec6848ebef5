"""Where people look: DeepGaze III (Kümmerer et al. 2022) without its scanpath network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, softplus

from .backbones import family
from .backbones.xresnet import XResNet
from .classifier import Classifier
from .config import ClassifierConfig

_CELL = 4  # pixels on a side of the readout's grid
_REACH = 512  # cells beyond the grid that the blur can weigh


@dataclass(frozen=True)
class GazeConfig:
    """What a `GazeModel` is built from. A checkpoint stores this beside the weights.

    Attributes:
        classifier: Describes the model whose frozen trunk supplies the features.

    Raises:
        ValueError: Unless its backbone is an xresnet, with no VOneBlock.
    """

    classifier: ClassifierConfig

    def __post_init__(self) -> None:
        if isinstance(self.classifier, dict):  # as a checkpoint holds it
            object.__setattr__(self, "classifier", ClassifierConfig(**self.classifier))
        source = self.classifier
        if family(source.backbone) != "xresnet" or source.front_end == "voneblock":
            raise ValueError(
                "A gaze model reads the trunk of an xresnet without a VOneBlock, not "
                f"{source.backbone!r} behind the front end {source.front_end!r}"
            )


def late_maps(classifier: Classifier, views: Tensor) -> list[Tensor]:
    """Return the outputs of an XResNet's third stage and of each block of its fourth."""
    *early, last_stage = cast(XResNet, classifier.backbone).trunk
    x = classifier.normalise(views).contiguous(memory_format=torch.channels_last)
    for module in early:
        x = module(x)
    maps = [x]
    for block in last_stage.children():
        maps.append(block(maps[-1]))
    return maps


class _Runs(NamedTuple):
    """One axis of the grid, cut into runs of cells that read the same place in every map."""

    sources: Tensor  # [maps, runs]
    of_cell: Tensor  # [cells]
    lengths: Tensor  # [runs]


@lru_cache(maxsize=64)
@torch.inference_mode(False)  # training may be the next to ask
def _runs(cells: int, map_sides: tuple[int, ...], device: torch.device) -> _Runs:
    places = [torch.arange(side, dtype=torch.float32).view(1, 1, -1) for side in map_sides]
    sources = torch.cat([interpolate(place, cells)[0] for place in places]).long()
    found = sources.unique_consecutive(return_inverse=True, return_counts=True, dim=1)
    return _Runs(*(tensor.to(device) for tensor in found))


class _Stage(nn.Module):
    """A norm over all channels and places, a pointwise layer and a softplus, on `[B, N, C]`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(inputs))
        self.shift = nn.Parameter(torch.zeros(inputs))
        self.linear = nn.Linear(inputs, outputs)
        nn.init.zeros_(self.linear.bias)

    def forward(self, x: Tensor, areas: Tensor) -> Tensor:
        """`areas`, `[N]`, is each place's share of the grid."""
        x = x - (x.mean(2) @ areas)[:, None, None]
        x = x * (x.square().mean(2) @ areas + 1e-12).rsqrt()[:, None, None]
        return softplus(self.linear(torch.addcmul(self.shift, x, self.scale)))

    def on_maps(self, maps: Sequence[Tensor], rows: _Runs, columns: _Runs, areas: Tensor) -> Tensor:
        """`forward` on `[B, C, h, w]` maps as if they were enlarged to the runs and joined.

        The norm is affine, so the layer can come first. Only its few outputs are then enlarged.
        """
        widths = [m.shape[1] for m in maps]
        weights = self.linear.weight * self.scale
        parts = []
        for m, weight, r, c in zip(
            maps, weights.split(widths, 1), rows.sources, columns.sources, strict=True
        ):
            x = m.permute(0, 2, 3, 1).to(weight.dtype)
            mean = x.mean(3, keepdim=True)
            square = torch.linalg.vector_norm(x, dim=3, keepdim=True).square() / x.shape[3]
            share = x.shape[3] / sum(widths)
            parts.append(
                torch.cat([x @ weight.T, share * mean, share * square], 3)[:, r[:, None], c]
            )
        total = torch.stack(parts).sum(0).flatten(1, 2)
        mean, square = (areas @ total[..., -2:])[:, None, None].unbind(3)
        spread = ((square - mean.square()).clamp(min=0) + 1e-12).rsqrt()
        return softplus(
            (total[..., :-2] - mean * weights.sum(1)) * spread + self.linear(self.shift)
        )


class Readout(nn.Module):
    """The trained part of a gaze model: feature maps in, a log density over pixels out.

    DeepGaze enlarges every map to a quarter of the image's side, by repeating its values, and then
    works pointwise. This works once on each distinct place and enlarges last, which gives the same
    result from a sixteenth of the values.
    """

    centre_bias: Tensor

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        widths = channels, 8, 16, 1, 128, 16  # the saliency network, then fixation selection
        self.stages = nn.ModuleList(_Stage(*pair) for pair in pairwise(widths))
        self.output = nn.Linear(widths[-1], 1, bias=False)
        self.sigma = nn.Parameter(torch.tensor(8.0))  # of the blur, in cells
        self.centre_bias_weight = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("centre_bias", torch.full((size, size), -2 * math.log(size)))

    def forward(self, maps: Sequence[Tensor], seen: Sequence[int], size: Sequence[int]) -> Tensor:
        """Return `[B, *size]` from the `[B, C, h, w]` maps of images whose size was `seen`."""
        height, width = (math.ceil(side / _CELL) for side in seen)
        device = self.sigma.device
        rows = _runs(height, tuple(m.shape[2] for m in maps), device)
        columns = _runs(width, tuple(m.shape[3] for m in maps), device)

        # In 16 bits neighbouring cells would tie, and the first of them would always be chosen.
        with torch.autocast(device.type, enabled=False):
            areas = rows.lengths.outer(columns.lengths).to(self.sigma) / (height * width)
            first, *others = cast(Sequence[_Stage], self.stages)
            x = first.on_maps(maps, rows, columns, areas.flatten())
            for stage in others:
                x = stage(x, areas.flatten())
            grid = self.output(x).view(-1, *areas.shape)[:, rows.of_cell[:, None], columns.of_cell]

            grid = self._blur_matrix(height) @ grid @ self._blur_matrix(width).T
            bias = interpolate(self.centre_bias[None, None], (height, width))
            scores = interpolate(grid[:, None] + self.centre_bias_weight * bias, tuple(size))[:, 0]
            return scores - scores.logsumexp((1, 2), keepdim=True)

    def _blur_matrix(self, cells: int) -> Tensor:
        """A Gaussian cut at ceil(3σ), over replicate padding, without reading σ on the host."""

        def weigh(offsets: Tensor) -> Tensor:
            within = offsets.abs() <= (3 * self.sigma.abs()).ceil()
            return (-0.5 * (offsets / self.sigma).square()).exp() * within

        places = torch.arange(cells, device=self.sigma.device)
        outside = torch.arange(1, _REACH + 1, device=self.sigma.device)
        before = weigh(places[:, None] + outside).sum(1)
        matrix = weigh(places[:, None] - places)
        matrix[:, 0] += before
        matrix[:, -1] += before.flip(0)
        return matrix / matrix.sum(1, keepdim=True)


class GazeModel(nn.Module):
    """Predicts where a person would look, with a small readout on a frozen classifier's trunk.

    A new model's trunk has random weights. `GazeModel.on` gives it trained ones, and
    `recipes/train_gaze.py` trains the readout.

    Args:
        config: What to build.

    Attributes:
        classifier: The frozen `Classifier` whose trunk it reads.
        readout: The part that is trained.
    """

    def __init__(self, config: GazeConfig) -> None:
        super().__init__()
        self.config = config
        self.classifier = Classifier(config.classifier).eval().requires_grad_(False)
        self.classifier.to(memory_format=torch.channels_last)
        backbone = cast(XResNet, self.classifier.backbone)
        width, blocks = backbone.head.in_features, len(list(backbone.trunk[-1].children()))
        self.readout = Readout(width // 2 + blocks * width, config.classifier.size)

    @classmethod
    def on(cls, classifier: Classifier) -> "GazeModel":
        """Put an untrained readout on a copy of a classifier.

        Args:
            classifier: One whose backbone is an xresnet, with no VOneBlock.

        Returns:
            The gaze model, on the CPU.

        Raises:
            ValueError: For any other classifier.
        """
        model = cls(GazeConfig(classifier.config))
        model.classifier.load_state_dict(classifier.state_dict())
        return model

    def train(self, mode: bool = True) -> "GazeModel":
        """Set the readout's mode. The trunk stays in evaluation mode.

        Args:
            mode: True for training, and False for evaluation.
        """
        super().train(mode)
        self.classifier.eval()
        return self

    def forward(self, views: Tensor) -> Tensor:
        """Predict the next fixation from each view.

        Args:
            views: Float `[B, 3, H, W]` in about [0, 1], as a front end gives them: already noisy
                and foveated. They are resized to the trunk's short side.

        Returns:
            `[B, H, W]`, the log of the probability that a person looks at each pixel.

        Raises:
            ValueError: For views of another shape or type.
        """
        if views.ndim != 4 or views.shape[1] != 3 or not views.is_floating_point():
            raise ValueError(
                f"views must be float [B, 3, H, W], not {views.dtype} {list(views.shape)}"
            )
        size = views.shape[2:]
        seen = [side * self.config.classifier.size // min(size) for side in size]
        if seen != list(size):
            views = interpolate(views, seen)
        return self.readout(late_maps(self.classifier, views), seen, size)
