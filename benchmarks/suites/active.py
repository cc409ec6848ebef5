"""FALcon beside the plain loop of its tests, and both models beside their networks alone."""

import runpy
from argparse import Namespace
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from timing import Builder, Case, Elapsed, Race, clock
from torch import Tensor, nn

from fovtransforms import datasets, models

from .inputs import batch_size, classifier, for_inference

_LOOPS_FILE = Path(__file__).parents[2] / "tests/support/plain_loops.py"
_PLAIN_LOOP = runpy.run_path(str(_LOOPS_FILE))["falcon"]
_SMALL_LAYERS = "16,M,32"


class _FalconRun:
    """The model on a batch, and the plain loop on its first `looped` images."""

    def __init__(
        self, model: models.Falcon, images: Tensor, looped: int, options: Namespace
    ) -> None:
        assert model.config.ventral is not None
        self.model, self.config, self.side = model, model.config, model.config.ventral.size
        self.images, self.looped, self.options = images, looped, options
        self.ours: Counter[nn.Module] = Counter()
        self.loops: Counter[nn.Module] = Counter()

    def case(self, name: str) -> Case:
        floor = "its networks", self._networks
        peers = {"the plain loop": self._loop} if self.looped else {}
        return Case(name, self._model, len(self.images), floor, peers, self._figures)

    def _counting(self, seen: Counter[nn.Module]) -> ExitStack:
        seen.clear()
        hooks = ExitStack()
        for network in (self.model.dorsal, self.model.ventral):
            hooks.enter_context(
                network.register_forward_hook(lambda net, _, out: seen.update({net: len(out)}))
            )
        return hooks

    @torch.no_grad()
    def _model(self) -> None:
        self.model.config = self.config  # Cases share the model, and differ in its chunks.
        with self._counting(self.ours):
            self.model(self.images)

    def _loop(self) -> Elapsed:
        start = clock(self.options)
        with self._counting(self.loops):
            for image in self.images[: self.looped]:
                _PLAIN_LOOP(self.model, image, self.side)
        return Elapsed((clock(self.options) - start) * len(self.images) / self.looped)

    @torch.no_grad()
    def _networks(self) -> None:
        """As many glimpses as the model last took, in whole chunks."""
        sides = {self.model.dorsal: self.config.glimpse_size, self.model.ventral: self.side}
        for network, count in self.ours.items():
            for done in range(0, count, chunk := self.config.chunk_size):
                shape = min(chunk, count - done), sides[network], sides[network], 3
                network(self.images.new_zeros(shape).permute(0, 3, 1, 2))

    def _figures(self) -> dict[str, float]:
        figures = {"glimpses": self.ours[self.model.dorsal] / len(self.images)}
        if self.looped:
            figures["the loop's glimpses"] = self.loops[self.model.dorsal] / self.looped
        return figures


def _follow_the_square(_: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
    """Move each edge that still lies on something bright, and switch if most is dark."""
    light = inputs[0][:, 0].sign()
    edges = light[:, :, 0], light[:, :, -1], light[:, 0], light[:, -1], -light.flatten(1)
    return torch.stack([edge.mean(1) for edge in edges], 1).sign().to(logits) * 5


def _falcon(options: Namespace) -> Race:
    if options.quick:
        model = models.Falcon(
            classifier(options, options.backbone), layers=_SMALL_LAYERS, glimpse_size=16
        )
    else:
        model = models.Falcon(classifier(options, "resnet50", size=256))
    model = for_inference(model, options)
    model.trained.fill_(True)
    model.dorsal.register_forward_hook(_follow_the_square)
    images = torch.zeros(batch_size(options, 1, 32), 3, 256, 256, device=options.device)
    images[..., 35:205, 55:225] = 1
    side = model.config.glimpse_size
    model.dorsal(images[:1, :, :side, :side])  # loads code
    detail = (
        "A random dorsal network would not search as a trained one does, so after it has run, a "
        "rule that follows a square over 44% of the image replaces its answer."
    )
    return Race("FALcon", detail, [_FalconRun(model, images, 1, options).case(model.config.layers)])


def _learned_falcon(options: Namespace) -> Race:
    model = for_inference(models.load(options.learned / "falcon"), options)
    samples = datasets.balanced_subset(
        datasets.open_samples(options.learned / "canvases/test"), 260
    )
    loader = datasets.make_loader(
        samples, batch_size=256, train=True, size=64, augmentation="none", workers=0
    )
    images = next(iter(loader))[0].to(options.device) / 255
    cases = [_FalconRun(model, images[:n], min(n, 8), options).case(f"batch {n}") for n in (1, 32)]
    for chunk_size in (64, 1024):
        model.config = replace(model.config, chunk_size=chunk_size)
        cases.append(_FalconRun(model, images, 0, options).case(f"chunks of {chunk_size:,}"))
    detail = "The model that active_learning.py trains. The loop sees up to 8 of the images."
    return Race("a trained FALcon", detail, cases)


def _gfnet(options: Namespace) -> Race:
    model = models.GFNet(encoder=_SMALL_LAYERS, patch_size=16) if options.quick else models.GFNet()
    model, config = for_inference(model, options), model.config
    model.trained.fill_(True)
    matrices = [weight for weight in model.policy.parameters() if weight.ndim == 2]

    def encoders(patches: Tensor) -> None:
        for encoder in [model.global_encoder] + [model.local_encoder] * (config.steps - 1):
            encoder.forward_features(patches)

    def case(count: int) -> Case:
        images = torch.rand(count, 3, config.size, config.size, device=options.device)
        patches = images[..., : config.patch_size, : config.patch_size]
        floor = partial(encoders, patches.contiguous(memory_format=torch.channels_last))
        return Case(f"batch {count}", partial(model, images), count, ("its encoders", floor))

    def read_policy() -> None:
        """Any batch pays this: each step waits for the last, and no cache holds these."""
        for weight in matrices * (config.steps - 1):
            weight.mv(weight[0])

    counts = (1, 256) if options.on_gpu else (1, 8, 16, 32)
    cases = [case(count) for count in ([options.batch_size] if options.batch_size else counts)]
    name = f"reading the policy's {sum(weight.nbytes for weight in matrices) / 1e6:.0f} MB"
    cases.append(Case(name, read_policy, cases[0].count, cases[0].floor))
    return Race("GFNet", f"With {config.encoder}.", cases)


def races(options: Namespace) -> list[Builder]:
    chosen = [_falcon, _learned_falcon, _gfnet] if options.learned else [_falcon, _gfnet]
    return [partial(race, options) for race in chosen]
