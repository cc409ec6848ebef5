"""Every transform, in cases that each change one thing of a base case."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from timing import Builder, Call, Case, Race
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from fovtransforms import core

from .catalogue import TRANSFORMS
from .subject import OnBatch

INTERFACES = ("functional", "transform", "pil", "script", "compile")
_BASE_SIZE, _TINY, _LARGEST = (224, 224), (32, 32), (2240, 2240)
_OTHER_SIZES = _TINY, (333, 501), (1080, 1920), _LARGEST


class Form(NamedTuple):
    """How the images come."""

    size: tuple[int, int] = _BASE_SIZE
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    alone: bool = False
    backward: bool = False

    def name(self, interface: str) -> str:
        changes = {
            str(self.dtype).removeprefix("torch."): self.dtype != torch.float32,
            "channels last": self.channels_last,
            "backward": self.backward,
        }
        words = [word for word, changed in changes.items() if changed and interface != "pil"]
        words += ["one image"] * self.alone + ["{}×{}".format(*self.size)] * (
            self.size != _BASE_SIZE
        )
        return ", ".join([interface, *words])

    def images(self, options: Namespace) -> Tensor:
        """A batch has about as many pixels as the base case's, but tiny images come in 128s."""
        base, pixels = options.batch_size or (256 if options.on_gpu else 32), np.prod(self.size)
        count = 128 if self.size == _TINY else int(np.clip(base * 224**2 // pixels, 1, base))
        images = torch.rand(1 if self.alone else count, 3, *self.size, device=options.device)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return v2.functional.to_dtype(images, self.dtype, True).contiguous(memory_format=layout)


_ON_EACH_WIDTH = Form(), Form(dtype=torch.uint8)


def plan(first: str, options: Namespace) -> dict[Form, list[str]]:
    """The interfaces to time on each form. The base case goes through `first`."""
    forms: dict[Form, list[str]] = {}
    on_tensors = [name for name in INTERFACES[INTERFACES.index(first) :] if name != "pil"]
    for size in options.size or [_BASE_SIZE]:
        forms[Form(size)] = on_tensors
        forms[Form(size, backward=True)] = [first]
        forms[Form(size, torch.bfloat16)] = [first]
        forms[Form(size, channels_last=True)] = [first]
        forms[Form(size, torch.uint8)] = [first]
        forms[Form(size, torch.uint8, True)] = [first] if options.on_gpu else [first, "pil"]
        forms[Form(size, alone=True)] = [first]
    if not options.size:
        forms |= {Form(size): [first] for size in _OTHER_SIZES}
        # Here the time goes on drawing parameters and on checks.
        forms[Form(_TINY)] = forms[Form(_TINY, alone=True)] = on_tensors[:-2]
    kept = {form: [n for n in names if n in options.interface] for form, names in forms.items()}
    return {form: names for form, names in kept.items() if names}


class _Batch:
    """One transform and its peers, on images of one form."""

    def __init__(self, name: str, form: Form, options: Namespace) -> None:
        self.form, self.images = form, form.images(options)
        self.subject = subject = TRANSFORMS[name](self.images)
        self.output = (subject.functional or self._calling(subject.transform))(self.images)
        # With backward, the input's gradient must be written too.
        copied = [self.images if subject.reads_all else self.output]
        if form.backward:
            copied.append(self.images)
        floor_name = "a copy of the input" if subject.reads_all else "a copy"
        pairs = [(torch.empty_like(tensor), tensor) for tensor in copied]  # to spare page faults
        self.floor = floor_name, lambda: [target.copy_(tensor) for target, tensor in pairs]
        self.peers = {name: self._timed(peer) for name, peer in subject.peers.items()}
        in_numpy = form.dtype != torch.bfloat16 and not (form.backward or options.on_gpu)
        if subject.opencv and in_numpy:
            self.peers["OpenCV"] = partial(_each, subject.opencv, self._arrays())

    def cases(self, interfaces: list[str]) -> Iterator[Case]:
        count, subject = len(self.images), self.subject
        for interface in interfaces:
            if subject.transform is None and interface != "functional":
                continue
            if interface == "pil":
                ours, peers = self._on_pictures()
            else:
                ours, peers = self._timed(self._through(interface)), self.peers
            figures = partial(self._figures, interface)
            yield Case(self.form.name(interface), ours, count, self.floor, peers, figures)
            if interface == interfaces[0] and self.form in _ON_EACH_WIDTH and self.images.is_cpu:
                for kernels in core.cpu_kernels()[1:]:
                    name = f"{self.form.name(interface)}, {kernels} kernels"
                    yield Case(name, _with_kernels(kernels, ours), count, self.floor, peers)
        if self.form == Form() and "functional" in interfaces:
            for name, other in subject.others.items():
                yield Case(name, self._timed(other), count, self.floor)

    def _figures(self, interface: str) -> dict[str, float]:
        checked = interface == "functional" and self.form in (Form(), Form(_LARGEST))
        return {"error": self.subject.error()} if checked and self.subject.error else {}

    def _through(self, interface: str) -> OnBatch:
        if interface == "functional" and self.subject.functional:
            return self.subject.functional
        transform = self.subject.transform
        function = self._calling(
            torch.jit.script(transform) if interface == "script" else transform
        )
        if interface == "compile":
            function = torch.compile(function, fullgraph=True, dynamic=False)
        if interface != "transform":
            # Inductor compiles in the first call, and TorchScript in later ones.
            for _ in range(3):
                function(self.images)
        return function

    def _calling(self, transform: Any) -> OnBatch:
        masks = self.subject.masks
        return transform if masks is None else lambda images: transform.at(images, masks)

    def _timed(self, function: OnBatch) -> Call:
        if not self.form.backward:
            return partial(function, self.images)
        leaf, gradients = self.images.detach().requires_grad_(), torch.rand_like(self.output)
        return lambda: torch.autograd.grad(function(leaf), leaf, gradients)

    def _arrays(self) -> list[np.ndarray]:
        return list(self.images.movedim(1, -1).contiguous().numpy())

    def _on_pictures(self) -> tuple[Call, dict[str, Call]]:
        subject, pictures = self.subject, [Image.fromarray(array) for array in self._arrays()]
        peers: dict[str, Call] = {}
        if subject.pillow:
            peers["Pillow"] = partial(_each, subject.pillow, pictures)
        if opencv := subject.opencv:
            peers["OpenCV"] = partial(
                _each, lambda p: Image.fromarray(opencv(np.asarray(p))), pictures
            )
        samples: list[Any] = pictures
        if subject.masks is not None:
            samples = list(zip(pictures, map(tv_tensors.Mask, subject.masks), strict=True))
        return partial(_each, v2.Compose([subject.transform]), samples), peers


def _with_kernels(name: str, call: Call) -> Call:
    usual = core.cpu_kernels()[0]

    def run() -> None:
        torch.ops.fovtransforms.use_cpu_kernels(name)
        call()
        torch.ops.fovtransforms.use_cpu_kernels(usual)

    return run


def _each(function: Callable[[Any], object], items: list[Any]) -> None:
    for item in items:
        function(item)


def _race(name: str, options: Namespace) -> Race:
    torch.compiler.reset()  # The transforms share a `forward`, which may compile only so often.
    subject = TRANSFORMS[name](torch.rand(1, 3, *_TINY, device=options.device))
    forms = plan("functional" if subject.functional else "transform", options)
    cases = [c for form, names in forms.items() for c in _Batch(name, form, options).cases(names)]
    base = "The base case is float32 3×224×224. OpenCV is given arrays, one at a time."
    return Race(name, f"{subject.detail} {base}", cases)


def races(options: Namespace) -> list[Builder]:
    return [partial(_race, name, options) for name in options.transform]
