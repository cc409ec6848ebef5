"""The description of a FALcon, which its checkpoint stores beside the weights."""

from dataclasses import dataclass

from ..._utils.checks import require_positive
from ..config import ClassifierConfig

_LARGEST_SIZE = 2048  # so that an image's index and a box fit in one 64-bit key
_MOST_CELLS_A_SIDE = 128


@dataclass(frozen=True)
class FalconConfig:
    """What a `Falcon` is built from. A checkpoint stores these fields beside the weights.

    The fields from `steps` on act in evaluation only, so they can be changed without training
    again.

    Attributes:
        layers: The dorsal network's convolutions: "vgg16", "vgg11", or a list such as "16,M,32",
            where a number is a 3×3 convolution of that width and M is a pool.
        width: The hidden width of the dorsal network's two heads.
        size: The side of the square to which images are squashed: at most 2,048 pixels and 128
            cells.
        cell: The side of a grid cell, and the length of an edge's move, in pixels.
        glimpse_size: The side at which the dorsal network sees a box, in pixels.
        ventral: The config of the ventral `Classifier`, if it is one. `Falcon` fills it in.
        steps: The most glimpses for each cell.
        threshold: The switch output at which a cell is dropped, in (0, 1].
        overlap: The IoU above which the less object-like of two boxes is suppressed, in (0, 1].
        ventral_size: The side at which the ventral classifier sees a box, in pixels. By default a
            `Classifier`'s own size, and otherwise 256.
        chunk_size: The most glimpses that a network sees at once, which bounds its memory.

    Raises:
        ValueError: For a count or a size below 1, or a value outside the above.
    """

    layers: str = "vgg16"
    width: int = 256
    size: int = 256
    cell: int = 20
    glimpse_size: int = 96
    ventral: ClassifierConfig | None = None

    steps: int = 16
    threshold: float = 0.2
    overlap: float = 0.5
    ventral_size: int | None = None
    chunk_size: int = 256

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
