"""What an experiment needs done. Equal jobs are done once, whichever experiments ask for them."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Final, Literal

from ..evaluation import Protocol
from ..evaluation.variants import OWN_FIELDS
from ..training import Settings, paper_settings

Dataset = Literal["cifar10", "ecoset10", "ecoset", "imagenet", "imagenet-a", "salicon"]
ImageSet = Literal["imagenet-a", "intact", "shuffled", "composite"]


@dataclass(frozen=True)
class Model:
    """A classifier with the paper's settings, apart from `changes`."""

    dataset: Dataset
    method: str  # as `paper_settings` takes it
    changes: tuple[tuple[str, Any], ...] = ()

    def but(self, **changes: Any) -> "Model":
        """This model with other settings. Those that it has already make no new model."""
        config = self.settings().model
        new = {name: value for name, value in changes.items() if value != getattr(config, name)}
        return Model(self.dataset, self.method, tuple(sorted((dict(self.changes) | new).items())))

    def settings(self, **changes: Any) -> Settings:
        return paper_settings(self.dataset, self.method, **dict(self.changes) | changes)

    @property
    def name(self) -> str:
        """Of its run folder, so it must never change."""
        return "-".join([self.dataset, self.method, *(f"{k}={v}" for k, v in self.changes)])

    @property
    def foveated_by(self) -> str | None:
        front_end = self.settings().model.front_end
        return front_end if front_end in ("rblur", "rwarp") else None

    @property
    def needs(self) -> tuple["Job", ...]:
        return ()


@dataclass(frozen=True)
class Gaze:
    """A gaze model on the trunk of `source`."""

    source: Model
    dataset: ClassVar[Dataset] = "salicon"

    @property
    def name(self) -> str:
        return f"{self.source.name}-gaze"

    @property
    def needs(self) -> tuple["Job", ...]:
        return (self.source,)


@dataclass(frozen=True)
class Published:
    """Someone else's ImageNet classifier. Its weights are timm's, or in a file that `name` keys."""

    name: str
    architecture: str  # as `evaluation.open_model` takes it
    from_file: bool = False
    dataset: ClassVar[Dataset] = "imagenet"
    needs = ()


RESNET_50 = Published("resnet50", "resnet50.tv_in1k")


@dataclass(frozen=True)
class Dorsal:
    """FALcon's dorsal network, which each trial puts around a classifier."""

    name = "imagenet-falcon"
    dataset: ClassVar[Dataset] = "imagenet"
    needs = (RESNET_50,)  # which validates it


@dataclass(frozen=True)
class GlanceFocus:
    """A GFNet."""

    patch_size: int
    dataset: ClassVar[Dataset] = "imagenet"
    needs = ()

    @property
    def name(self) -> str:
        return f"imagenet-gfnet-{self.patch_size}"


@dataclass(frozen=True)
class Snapshots:
    """LGV's surrogates."""

    name = "imagenet-lgv"
    dataset: ClassVar[Dataset] = "imagenet"
    needs = (RESNET_50,)


Network = Model | Gaze | Published | Dorsal | GlanceFocus | Snapshots
IMAGENET_A: Final = "imagenet-a"


@dataclass(frozen=True)
class Trial:
    """An evaluation on `images` of the model's test set; by default, on the R-Blur paper's subset.

    Attributes:
        ventral: What a `Dorsal` model is put around.
        surrogate: On which the protocol's attack is made, if not on the model.
        variant: "imagenet-a" in place of the test set, or its "shuffled" or "composite" copies,
            or the "intact" images that have such copies.
    """

    model: Network
    protocol: Protocol
    images: int | None = None
    ventral: Published | None = None
    surrogate: Published | Snapshots | None = None
    variant: ImageSet | None = None

    @property
    def name(self) -> str:
        """Of the model that is tested."""
        return f"{self.model.name}+{self.ventral.name}" if self.ventral else self.model.name

    @property
    def dataset(self) -> Dataset:
        return IMAGENET_A if self.variant == IMAGENET_A else self.model.dataset

    @property
    def own_fields(self) -> list[str]:
        """The fields of its protocol that leave the images as they are."""
        is_shrunk_first = self.protocol.downsample_first
        return [name for name in OWN_FIELDS if not (is_shrunk_first and name == "downsample")]

    @property
    def idle_fields(self) -> list[str]:
        """The fields of its protocol that cannot act on its model."""
        if not isinstance(self.model, Model):
            return []
        idle = [] if self.model.foveated_by else ["fixations", "fixation_count"]
        idle += [] if self.model.foveated_by == "rblur" else ["viewing_distance"]
        return idle if self.model.settings().model.noise_std else [*idle, "test_noise"]

    @property
    def shared_work(self) -> Hashable:
        """Equal for trials that show their models the same attacked or corrupted images."""
        if not (self.surrogate or self.protocol.corruption):
            return self
        return self.dataset, self.variant, self.surrogate, self.protocol.without(*self.own_fields)

    @property
    def gaze(self) -> Gaze | None:
        """The ImageNet model of each front end chooses the fixations on every data set."""
        front_end = self.model.foveated_by if isinstance(self.model, Model) else None
        if self.protocol.fixations == "scanpath" and front_end:
            return Gaze(Model("imagenet", front_end))
        return None

    @property
    def needs(self) -> tuple[Network, ...]:
        return tuple(filter(None, (self.model, self.gaze, self.ventral, self.surrogate)))


Job = Network | Trial


def distinct(jobs: Iterable[Job]) -> list[Job]:
    return list(dict.fromkeys(jobs))
