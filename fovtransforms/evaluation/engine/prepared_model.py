"""The one form in which evaluation holds a model, and the one function that makes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeGuard

import torch
from torch import Tensor, nn

from ... import attacks, models
from ...attacks.target import as_logits
from ...datasets import Samples
from ...datasets.loading.crops import Crop
from ...models.attributes import attribute
from ...models.fixations import POLICIES
from ...models.normalisation import with_own_normalisation
from ...models.state import copy_modules, private_copy
from ...transforms import Transform
from ..protocol import CROP_FIELDS, Protocol
from ..variants import Variant
from .class_subsets import ImageNetAMask, choose_subset
from .held_out import training_record
from .identity import Identity, identify
from .resizing import Resize, choose_crop, choose_resizes
from .snapshot_ensemble import SnapshotEnsemble
from .views import POLICY_FIELDS, VIEW_FIELDS, set_policy, set_views

ModelOrName = nn.Module | str | Path


class Pipeline(nn.Module):
    """From crops in [0, 1] to `[B, classes]` logits. Fixations are in the resized pixels."""

    def __init__(self, resizes: Sequence[Resize], network: nn.Module, mask: nn.Module) -> None:
        super().__init__()
        self.resizes, self.network, self.mask, self.training = resizes, network, mask, False

    def resize(self, images: Tensor) -> Tensor:
        for resize in self.resizes:
            images = resize(images)
        return images

    def forward(self, images: Tensor, *fixations: Tensor) -> Tensor:
        inputs = self.resize(images).clone()  # A network may work on its input in place.
        return self.mask(as_logits(self.network(inputs, *fixations), len(images)))

    def train(self, mode: bool = True) -> "Pipeline":
        return self  # No attack may take the network out of evaluation mode.


@dataclass(frozen=True, eq=False)
class PreparedModel:
    """A model under one protocol.

    Attributes:
        name: In reports. It `is_named` unless that is just the name of its type.
        variant: What was asked of it alone.
        given: A frozen float32 copy of it.
        network: Those weights, set to look as the protocol says.
        scored: That network, behind any resizes and before any mask of classes.
        attacked: The same with the gradient that an attack follows; for LGV, each snapshot.
        protocol: As it acts on this model.
        crop: What it is shown; None for batches that come cropped.
        classes: The name of each output, if it has them.
        trained_on: The fingerprints of its training images, if it has them.
    """

    name: str
    is_named: bool
    variant: Variant
    given: nn.Module
    network: nn.Module
    scored: Pipeline
    attacked: Sequence[Pipeline]
    protocol: Protocol
    crop: Crop | None
    classes: Sequence[str] | None
    trained_on: Tensor | None

    @cached_property
    def identity(self) -> Identity:
        return identify(self.given)

    @cached_property
    def gaze_identity(self) -> Identity | None:
        """Of the gaze model that it follows, if it does."""
        policy = getattr(self.network, "policy", None)
        return identify(policy.gaze_model) if isinstance(policy, models.Scanpaths) else None

    @property
    def has_own_code(self) -> bool:
        return any(known and known.has_own_code for known in (self.identity, self.gaze_identity))

    @property
    def is_active(self) -> bool:
        return _holds_one_active_model(self.network)

    @property
    def draws_fixations(self) -> bool:
        """Whether its fixations depend on the image or on chance."""
        return _is_foveated(self.network) and self.protocol.fixations in (None, "scanpath")

    def frozen_fixations(self, images: Tensor, protocol: Protocol) -> Tensor | None:
        """The points to hold during an attack; None lets the model choose."""
        if protocol.attack and protocol.freeze_fixations and _is_foveated(self.network):
            return self.network.policy(self.scored.resize(images))
        return None

    @cached_property
    def search_key(self) -> str:
        """Equal for FALcons that differ only in their ventral classifiers."""
        falcon = self.network
        assert isinstance(falcon, models.Falcon)
        config = replace(falcon.config, ventral=None, ventral_size=None)
        finder = identify([self.scored.resizes, falcon.normalise, falcon.dorsal, config])
        return str(id(self)) if finder.has_own_code else finder.digest


def prepare(
    model: ModelOrName | Variant,
    protocol: Protocol,
    samples: Samples | None,
    device: torch.device,
    name: str | None = None,
    gaze: ModelOrName | None = None,
    compile: bool = False,
) -> PreparedModel:
    """Make a model ready for `protocol`. `samples` is None for batches that come cropped."""
    variant = model if isinstance(model, Variant) else Variant(model)
    model, protocol = variant.model, variant.under(protocol)
    gaze = gaze if variant.gaze is None else variant.gaze
    is_module = isinstance(model, nn.Module)
    if isinstance(model, nn.Module):
        model = opened = _copy_without_runners(model)
    else:
        opened = models.open_model(model)
    trained_on = training_record(opened, samples, strict=not protocol.training_images)
    for weight in opened.parameters():
        weight.requires_grad_(False)
    given = with_own_normalisation(opened).to(device).float()  # which leaves complex tensors so
    network = copy_modules(given)

    if isinstance(network, models.Classifier):
        protocol = set_views(network, protocol)
    elif protocol.affine_views:
        raise ValueError(f"Only a Classifier takes affine views, not a {type(network).__name__}")
    else:
        protocol = protocol.without(*VIEW_FIELDS)
    if _is_foveated(network):
        protocol = set_policy(network, protocol, gaze)
    else:
        protocol = protocol.without(*POLICY_FIELDS)
    if isinstance(network, models.GFNet) and not protocol.downsample_first:
        protocol = protocol.without("downsample")
    protocol = _fit_attack(network, protocol, device)

    crop = None if samples is None else choose_crop(opened, protocol, samples)
    resizes = choose_resizes(opened, protocol, crop)
    protocol = replace(protocol, class_subset=choose_subset(protocol.class_subset, samples))
    classes = _class_names(opened)
    mask: nn.Module = nn.Identity()
    if protocol.class_subset == "imagenet-a":
        mask = ImageNetAMask(classes)
        mask.steer(network)

    twin = attacks.straight_through(network) if protocol.straight_through else network
    if compile:
        for module in {network, twin}:
            module.compile()
    pipeline = partial(Pipeline, resizes, mask=mask)
    attacked = twin.members(pipeline) if isinstance(twin, SnapshotEnsemble) else [pipeline(twin)]
    return PreparedModel(
        name=name or name_of(model),
        is_named=bool(name) or not is_module,
        variant=variant,
        given=given,
        network=network,
        scored=pipeline(network),
        attacked=attacked,
        protocol=protocol.without(*CROP_FIELDS).canonical(),  # A result has the crop in its model.
        crop=crop,
        classes=classes,
        trained_on=trained_on,
    )


def name_of(model: object) -> str:
    """Its type, or its name. "runs/a/" and "./runs/a" are both "runs/a"."""
    return str(Path(model)) if isinstance(model, str | Path) else type(model).__name__


def by_name(
    named: Mapping[str, ModelOrName | Variant] | Sequence[ModelOrName],
) -> list[tuple[str | None, ModelOrName | Variant]]:
    """Each model, with its name if it was given one."""
    if isinstance(named, ModelOrName) or not named:
        raise ValueError("The models must be a list or a dict of at least one")
    if isinstance(named, Mapping):
        return list(named.items())
    if len(set(map(name_of, named))) < len(named):
        raise ValueError("Two models have the same name: give them in a dict, by name")
    return [(None, model) for model in named]


def _copy_without_runners(model: nn.Module) -> nn.Module:
    """A private copy of the module within DistributedDataParallel, DataParallel or torch.compile.

    They would hide what kind of model it is, and the first would wait for the other ranks.
    """
    is_parallel = isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel)
    inner = dict(model.named_children()).get("module" if is_parallel else "_orig_mod")
    if inner is None:
        return private_copy(model)
    copied = _copy_without_runners(inner)
    for name in vars(model).keys() & {"classes", "trained_on", *CROP_FIELDS}:
        setattr(copied, name, vars(model)[name])
    return copied


def _class_names(model: nn.Module) -> list[str] | None:
    classes = attribute(model, "classes")
    if classes is None or isinstance(classes, int):  # Many modules keep their count there.
        return None
    return [str(name) for name in classes] or None


def _fit_attack(network: nn.Module, protocol: Protocol, device: torch.device) -> Protocol:
    """The protocol's attack as it acts on this network."""
    if protocol.attack == "adaptive" and not _holds_one_active_model(network):
        protocol = replace(protocol, attack="apgd")
    if attack := protocol.known_attack:
        # The adaptive attack drops `eot`, or hands it to APGD, once the model has been probed.
        taken = {*attack.options, "eot"} if protocol.attack == "adaptive" else attack.options
        if refused := {"norm", "eot"}.intersection(protocol.changes()).difference(taken):
            name = min(refused)
            value = getattr(protocol, name)
            raise ValueError(f"The attack {protocol.attack} cannot take {name}={value}")
    if protocol.precision == "tf32" and device.type != "cuda":
        protocol = protocol.without("precision")
    if callable(protocol.attack) and _is_foveated(network) and protocol.fixations not in POLICIES:
        # A user's attack is given no fixations.
        if protocol.fixations == "oracle":
            raise ValueError("The oracle's fixations cannot be given to your own attack")
        protocol = replace(protocol, freeze_fixations=False)
    if protocol.straight_through and _has_nothing_to_bypass(network):
        protocol = protocol.without("straight_through")
    return protocol


def _has_nothing_to_bypass(network: nn.Module) -> bool:
    """Whether the network is known to have no front end. For any other, the attack must act."""
    parts = list(network.modules())
    if any(isinstance(part, models.VOneBlock) for part in parts):
        return False
    if isinstance(getattr(network, "front_end", None), nn.Identity):
        return True
    return not (identify(network).has_own_code or any(isinstance(p, Transform) for p in parts))


def _is_foveated(network: nn.Module) -> TypeGuard[models.Classifier]:
    """Whether it has a `policy`, and takes fixations in its place."""
    return isinstance(network, models.Classifier) and network.foveated


def _holds_one_active_model(network: nn.Module) -> bool:
    return sum(isinstance(part, models.Falcon | models.GFNet) for part in network.modules()) == 1
