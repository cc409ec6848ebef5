"""FALcon: a dorsal network finds objects, and any classifier names them."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...functional import glimpse
from ..classifier import Classifier
from ..config import ClassifierConfig
from ..fixations import POLICIES
from ..image_records import copy_image_records
from ..inputs import as_float
from ..normalisation import imagenet_normalise, with_own_normalisation
from ..registry import is_given
from .common import at_least_float32, warn_untrained
from .dorsal import Dorsal, centres
from .falcon_config import FalconConfig
from .search import Search, search, suppress


class FalconPrediction(NamedTuple):
    """Each image's boxes, the most confident first. Coordinates are in the input's pixels.

    K is the most boxes that any image has. Unused places hold NaN, or -1 in `labels`.

    Attributes:
        logits: `[B, classes]`, those of the first box. Their argmax is the paper's Top.
        boxes: `[B, K, 4]`, as (x0, y0, x1, y1).
        points: `[B, K, 2]`, the fixation (x, y) from which each box grew.
        labels: `[B, K]`, each box's likeliest class.
        confidences: `[B, K]`, the probability of that class.
        fallback: `[B]`, true where no cell survived, so that the one box is the whole image.
        search: What became of every cell, as `Falcon.locate` describes it.
    """

    logits: Tensor
    boxes: Tensor
    points: Tensor
    labels: Tensor
    confidences: Tensor
    fallback: Tensor
    search: Search

    def any_bound(self, labels: Tensor) -> Tensor:
        """The paper's Any: whether some box has the true label.

        It needs that label, so it is an upper bound on Top and not a classifier's accuracy.

        Args:
            labels: The true labels, int64 `[B]`.

        Returns:
            bool `[B]`.
        """
        return (self.labels == labels[:, None]).any(1)


class Falcon(nn.Module):
    """FALcon (Ibrayev et al. 2023): a dorsal network boxes objects, and a classifier names them.

    Gradients reach the images through the chosen crops, and not through the choice. A new model's
    dorsal network is untrained, and its predictions warn of that. To put a trained one around
    another classifier, use `models.load(run).with_ventral(classifier)`.

    Args:
        ventral: Any module from [0, 1] images to logits. It is kept in evaluation mode. A bare timm
            or torchvision classifier is given the normalisation that its weights expect; if it was
            trained on [0, 1] images, pass `nn.Sequential(classifier)`.
        config: What to build. By default, the authors' model for ImageNet.
        **changes: Replace fields of `config`.

    Attributes:
        preset: How a loader should resize its images.
        trained: A boolean tensor, true once the dorsal network has been trained or imported.

    Raises:
        TypeError: If `ventral` is not a module.
        ValueError: As `FalconConfig` does.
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
        """Build the model that a checkpoint describes, ventral classifier included.

        Args:
            config: One whose `ventral` is a `ClassifierConfig`; any other is a ValueError.

        Returns:
            The model, with random weights.
        """
        if not isinstance(config.ventral, ClassifierConfig):
            raise ValueError("To change the ventral classifier, use load(path).with_ventral(...)")
        return cls(Classifier(config.ventral), config)

    def with_ventral(self, ventral: nn.Module, **changes: Any) -> "Falcon":
        """Put this model's dorsal network around another classifier.

        Args:
            ventral: As for `Falcon`.
            **changes: Replace fields of the config.

        Returns:
            A new model, which shares the dorsal network with this one.

        Raises:
            ValueError: For a change of `layers` or `width`.
        """
        with torch.random.fork_rng(devices=[]):
            other = Falcon(ventral, self.config, **changes)
        for name in ("layers", "width"):
            if getattr(other.config, name) != getattr(self.config, name):
                raise ValueError(f"{name} cannot change, since the dorsal network is shared")
        other.normalise, other.dorsal, other.trained = self.normalise, self.dorsal, self.trained
        copy_image_records(self, other)
        return other.train(self.training)

    @property
    def classes(self) -> Any:
        """The name of each logit, if the ventral classifier has them."""
        return getattr(self.ventral, "classes", None)

    @property
    def why_unsaveable(self) -> str | None:
        """Why `load` would not give this model back, if it would not."""
        ventral = self.ventral
        if type(ventral) is not Classifier or ventral.config != self.config.ventral:
            return "A Falcon can be saved only around the `Classifier` that it was built with"
        if is_given(ventral.config.front_end) or is_given(ventral.config.backbone):
            return "A Falcon can be saved only around a classifier whose parts are registered"
        if ventral.policy is not POLICIES[ventral.config.fixations]:
            return "A Falcon can be saved only around a classifier with its config's fixations"
        return ventral.why_unsaveable

    def train(self, mode: bool = True) -> "Falcon":
        """Set the dorsal network's mode. The ventral classifier stays in evaluation mode.

        Args:
            mode: True for training, and False for evaluation.
        """
        super().train(mode)
        self.ventral.eval()
        return self

    def extra_repr(self) -> str:
        return "" if self.trained else "the dorsal network is untrained"

    def forward(self, images: Tensor) -> Tensor:
        """Classify a batch. The errors are those of `predict`.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8.

        Returns:
            The logits `[B, classes]` of each image's most confident box.
        """
        return self.predict(images).logits

    def locate(self, images: Tensor) -> Search:
        """Run the dorsal network's search alone.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8.

        Returns:
            For each grid cell, its last box in `boxes` `[B, cells, 4]`, in the squashed images'
                pixels; and its `objectness` and whether it `survived`, each `[B, cells]`.
        """
        return self._search(self.squash(images))

    def predict(
        self, images: Tensor, all_survivors: bool = False, located: Search | None = None
    ) -> FalconPrediction:
        """Find and classify the objects.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8.
            all_survivors: Keep every surviving box, rather than suppress those that overlap.
            located: What `locate` gave for the same images. It saves the search, so several ventral
                classifiers can share one.

        Returns:
            Each image's boxes, labels and logits.

        Raises:
            TypeError: If `images` is not a tensor of those types.
            ValueError: For another shape.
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
        """Resize images to the squares from which all glimpses are cut.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8.

        Returns:
            Float `[B, 3, size, size]` in [0, 1].
        """
        images, side = as_float(images, self.normalise.mean.dtype), self.config.size
        if images.shape[2:] == (side, side):
            return images
        wide = at_least_float32(images)  # a CPU has no antialiasing in half precision
        return nn.functional.interpolate(wide, side, mode="bilinear", antialias=True).to(images)

    def retina(self, squares: Tensor) -> Tensor:
        """Normalise squares for the dorsal network, so that 0 is the mean colour.

        Args:
            squares: What `squash` gave. The result has the same shape.
        """
        return self.normalise(squares).contiguous(memory_format=torch.channels_last)

    def classify(self, squares: Tensor, boxes: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """Run the ventral classifier on some boxes, once for each that is distinct.

        Args:
            squares: What `squash` gave.
            boxes: int64 `[N, 4]`, in pixels of the squares.
            index: int64 `[N]`, the image of each box.

        Returns:
            The distinct boxes' logits `[M, classes]`, and each box's row among them, `[N]`.
        """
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
