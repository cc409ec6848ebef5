"""FALcon: a dorsal network finds objects, and any classifier names them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..._utils.checks import require_positive
from ...functional import glimpse
from ..classifier import Classifier
from ..config import ClassifierConfig
from ..fixations import POLICIES
from ..inputs import as_float
from ..normalisation import imagenet_normalise, with_own_normalisation
from ..registry import is_given
from .common import at_least_float32, warn_untrained
from .dorsal import Dorsal, centres
from .search import Search, search, suppress

_LARGEST_SIZE = 2048  # so that an image's index and a box fit in one 64-bit key
_MOST_CELLS_A_SIDE = 128


@dataclass(frozen=True)
class FalconConfig:
    """Everything but the weights. Checkpoints store these fields, so never rename one.

    Sizes are in pixels. A ValueError is raised for a count or size below 1, a `threshold` or
    `overlap` outside (0, 1], or a `size` over 2,048 pixels or 128 cells.
    """

    layers: str = "vgg16"  # the dorsal network's; or "vgg11", or a list such as "16,M,32"
    width: int = 256  # of its two heads
    size: int = 256  # images are squashed to a square of this side
    cell: int = 20  # the side of a grid cell, and the length of an edge's move
    glimpse_size: int = 96
    ventral: ClassifierConfig | None = None  # filled in from the ventral classifier

    # These act in evaluation only.
    steps: int = 16
    threshold: float = 0.2  # the switch output at which a cell is dropped
    overlap: float = 0.5  # the IoU above which the less object-like box is suppressed
    ventral_size: int | None = None  # by default a `Classifier`'s own size, and otherwise 256
    chunk_size: int = 256  # the most glimpses that a network sees at once

    def __post_init__(self) -> None:
        if isinstance(self.ventral, dict):
            object.__setattr__(self, "ventral", ClassifierConfig(**self.ventral))
        require_positive(self, "width", "size", "cell", "glimpse_size", "steps", "chunk_size")
        if self.ventral_size is not None:
            require_positive(self, "ventral_size")
        for name in ("threshold", "overlap"):
            if not 0 < getattr(self, name) <= 1:
                raise ValueError(f"{name} must be in (0, 1], not {getattr(self, name)}")
        if self.size > min(_LARGEST_SIZE, _MOST_CELLS_A_SIDE * self.cell):
            raise ValueError(
                f"size must be at most {_LARGEST_SIZE} pixels and {_MOST_CELLS_A_SIDE} cells, not "
                f"{self.size} pixels in cells of {self.cell}"
            )


class FalconPrediction(NamedTuple):
    """Each image's boxes, the most confident first. Coordinates are in the input's pixels.

    K is the most boxes that any image has. Unused places hold NaN, or -1 in `labels`.

    Attributes:
        logits: `[B, classes]`, those of the first box. Their argmax is the paper's Top.
        boxes: `[B, K, 4]`.
        points: `[B, K, 2]`, the fixation from which each box grew.
        labels, confidences: `[B, K]`, each box's likeliest class and its probability.
        fallback: `[B]`, true where no cell survived, so that the one box is the whole image.
        search: Every cell's fate.
    """

    logits: Tensor
    boxes: Tensor
    points: Tensor
    labels: Tensor
    confidences: Tensor
    fallback: Tensor
    search: Search

    def any_bound(self, labels: Tensor) -> Tensor:
        """The paper's Any, `[B]`: whether some box has the true label.

        It needs that label, so it is an upper bound on Top and not a classifier's accuracy.
        """
        return (self.labels == labels[:, None]).any(1)


class Falcon(nn.Module):
    """FALcon (Ibrayev et al. 2023) around `ventral`, any module from [0, 1] images to logits.

    Images are `[B, 3, H, W]`, float in [0, 1] or uint8. Gradients reach them through the chosen
    crops, and not through the choice. `ventral` is kept in evaluation mode. `changes` replace
    fields of `config`.

    A bare timm or torchvision classifier is given the normalisation that its weights expect. If it
    was trained on [0, 1] images, pass `nn.Sequential(classifier)`.

    A new model's dorsal network is untrained, and its predictions warn of that. To put a trained
    one around another classifier, use `models.load(run).with_ventral(classifier)`.

    Raises:
        TypeError: If `ventral` is not a module, or images are not tensors of those types.
        ValueError: For images of another shape, or as `FalconConfig` does.
    """

    preset = "squash"  # how a loader should size its images
    trained: Tensor

    def __init__(
        self, ventral: nn.Module, config: FalconConfig | None = None, **changes: Any
    ) -> None:
        super().__init__()
        if not isinstance(ventral, nn.Module):
            raise TypeError(f"ventral must be a torch module, not a {type(ventral).__name__}")
        own = ventral.config if isinstance(ventral, Classifier) else None
        self.config = config = replace(config or FalconConfig(), ventral=own, **changes)
        self.normalise = imagenet_normalise()
        self.dorsal = Dorsal(config.layers, config.glimpse_size, config.width)
        self.dorsal.to(memory_format=torch.channels_last)
        self.ventral = with_own_normalisation(ventral).eval()
        self.register_buffer("trained", torch.tensor(False))

    @classmethod
    def from_config(cls, config: FalconConfig) -> "Falcon":
        """Build the model, ventral classifier included, that a checkpoint describes."""
        if not isinstance(config.ventral, ClassifierConfig):
            raise ValueError("To change the ventral classifier, use load(path).with_ventral(...)")
        return cls(Classifier(config.ventral), config)

    def with_ventral(self, ventral: nn.Module, **changes: Any) -> "Falcon":
        """Return a model that shares this one's dorsal network, around another classifier."""
        with torch.random.fork_rng(devices=[]):
            other = Falcon(ventral, self.config, **changes)
        for name in ("layers", "width"):
            if getattr(other.config, name) != getattr(self.config, name):
                raise ValueError(f"{name} cannot change, since the dorsal network is shared")
        other.normalise, other.dorsal, other.trained = self.normalise, self.dorsal, self.trained
        return other.train(self.training)

    @property
    def classes(self) -> Any:
        """The name of each logit, if the ventral classifier has them."""
        return getattr(self.ventral, "classes", None)

    @property
    def why_unsaveable(self) -> str | None:
        ventral = self.ventral
        if type(ventral) is not Classifier or ventral.config != self.config.ventral:
            return "A Falcon can be saved only around the `Classifier` that it was built with"
        if is_given(ventral.config.front_end) or is_given(ventral.config.backbone):
            return "A Falcon can be saved only around a classifier whose parts are registered"
        if ventral.policy is not POLICIES[ventral.config.fixations]:
            return "A Falcon can be saved only around a classifier with its config's fixations"
        return ventral.why_unsaveable

    def train(self, mode: bool = True) -> "Falcon":
        super().train(mode)
        self.ventral.eval()
        return self

    def extra_repr(self) -> str:
        return "" if self.trained else "the dorsal network is untrained"

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits `[B, classes]` of each image's most confident box."""
        return self.predict(images).logits

    def locate(self, images: Tensor) -> Search:
        """Run the dorsal network's search alone. Its boxes are in the squashed images' pixels."""
        return self._search(self.squash(images))

    def predict(
        self, images: Tensor, all_survivors: bool = False, located: Search | None = None
    ) -> FalconPrediction:
        """Find and classify the objects. `all_survivors` skips the suppression of overlaps.

        `located`, from `locate` on the same images, saves the search: several ventral classifiers
        can share it.
        """
        if not self.trained:
            warn_untrained("FALcon", "train_falcon.py")
        config, squares = self.config, self.squash(images)
        found = self._search(squares) if located is None else located
        kept = found.survived if all_survivors else suppress(found, config.overlap)

        # The whole image stands as one more cell, which is kept only if no other is.
        fallback = ~found.survived.any(1)
        whole = found.starts.new_tensor([[0, 0, config.size, config.size]])
        boxes = torch.cat([found.boxes, whole.expand(len(images), 1, 4)], 1)
        index, cell = torch.cat([kept, fallback[:, None]], 1).nonzero().unbind(1)
        logits, source = self.classify(squares, boxes[index, cell], index)
        confidences, labels = at_least_float32(logits.detach()).softmax(1).max(1)

        rows = _ranked(confidences[source], index, len(images))
        used, source, cell = rows >= 0, source[rows], cell[rows]
        scale = found.objectness.new_tensor([images.shape[3], images.shape[2]] * 2) / config.size
        starts = torch.cat([found.starts, whole]) * scale
        return FalconPrediction(
            logits[source[:, 0]],
            (boxes[index[rows], cell] * scale).where(used[..., None], torch.nan),
            centres(starts[cell]).where(used[..., None], torch.nan),
            labels[source].where(used, -1),
            confidences[source].where(used, torch.nan),
            fallback,
            found._replace(starts=starts[:-1], boxes=found.boxes * scale),
        )

    def squash(self, images: Tensor) -> Tensor:
        """Return `images` as the float squares in [0, 1] from which all glimpses are cut."""
        images, side = as_float(images, self.normalise.mean.dtype), self.config.size
        if images.shape[2:] == (side, side):
            return images
        wide = at_least_float32(images)  # a CPU has no antialiasing in half precision
        return nn.functional.interpolate(wide, side, mode="bilinear", antialias=True).to(images)

    def retina(self, squares: Tensor) -> Tensor:
        """Return what the dorsal network's glimpses are cut from, with 0 as the mean colour."""
        return self.normalise(squares).contiguous(memory_format=torch.channels_last)

    def classify(self, squares: Tensor, boxes: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the distinct `boxes` of `squares[index]`, and each box's row."""
        config = self.config
        side = config.ventral_size or (config.ventral.size if config.ventral else 256)
        crops, source = torch.cat([index[:, None], boxes], 1).unique(dim=0, return_inverse=True)
        return self._in_chunks(self.ventral, squares, crops[:, 1:], crops[:, 0], side), source

    @torch.no_grad()
    def _search(self, squares: Tensor) -> Search:
        config, retina = self.config, self.retina(squares)

        def look(boxes: Tensor, index: Tensor) -> Tensor:
            return self._in_chunks(self.dorsal, retina, boxes, index, config.glimpse_size).sigmoid()

        like = at_least_float32(retina[:, 0, 0, 0])
        return search(look, like, config.size, config.cell, config.steps, config.threshold)

    def _in_chunks(
        self, network: nn.Module, images: Tensor, boxes: Tensor, index: Tensor, side: int
    ) -> Tensor:
        chunk = self.config.chunk_size
        pieces = zip(boxes.split(chunk), index.split(chunk), strict=True)
        return torch.cat([network(glimpse(images, some, side, of)) for some, of in pieces])


def _ranked(scores: Tensor, index: Tensor, count: int) -> Tensor:
    """List each image's rows, `[count, K]`, by falling score and then -1. `index` is sorted."""
    rows = torch.arange(len(index), device=index.device)
    place = rows - torch.searchsorted(index.contiguous(), index.contiguous())
    table = index.new_full((count, int(place.max()) + 1 if count else 1), -1)
    table[index, place] = rows
    order = scores[table].where(table >= 0, -1).argsort(dim=1, descending=True, stable=True)
    return table.gather(1, order)
