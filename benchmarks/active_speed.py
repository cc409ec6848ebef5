"""Time FALcon against the plain loop of its tests, and GFNet against its encoders alone.

python benchmarks/active_speed.py small --learned DIR
python benchmarks/active_speed.py falcon gfnet

`small` is the FALcon that benchmarks/active_learning.py trained into DIR. `falcon` and `gfnet` have
the papers' sizes and random weights. A random dorsal network would not search as a trained one
does, so after its VGG16 has run, a rule that follows a bright square replaces its answer.

On a CPU, times are those of one thread, by its own clock.
"""

import argparse
import itertools
import runpy
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from fovtransforms import datasets, models

PLAIN_LOOP = runpy.run_path(str(Path(__file__).parents[1] / "tests/active/plain_loops.py"))[
    "falcon"
]


def seconds(function: Callable[[], object], device: torch.device) -> float:
    clock = time.perf_counter if device.type == "cuda" else time.process_time
    start = clock()
    function()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return clock() - start


def medians(
    rivals: Sequence[Callable[[], object]], rounds: int, device: torch.device
) -> list[float]:
    times = [[seconds(rival, device) for rival in rivals] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_megabytes(function: Callable[[], object]) -> float:
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = profile.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return max(itertools.accumulate(change for _, change in changes)) / 1e6


def race(name: str, model: models.Falcon, images: Tensor, looped: int, rounds: int) -> None:
    """Time the model on all `images`, and the loop on the first few."""
    assert model.config.ventral is not None
    side, seen = model.config.ventral.size, []
    counting = model.dorsal.register_forward_hook(lambda _, __, out: seen.append(len(out)))
    ours = medians([lambda: model(images)], rounds, images.device)[0] / len(images)
    our_passes = sum(seen) / rounds / len(images)
    seen.clear()
    loop = [lambda: [PLAIN_LOOP(model, image, side) for image in images[:looped]]]
    plain = medians(loop, rounds, images.device)[0] / looped
    counting.remove()
    print(
        f"{name}, batch {len(images)}: {1000 * ours:,.1f} ms and {our_passes:,.0f} glimpses an "
        f"image; plain loop {1000 * plain:,.1f} ms and {sum(seen) / rounds / looped:,.0f}; "
        f"{plain / ours:.1f}× as fast"
    )


def small(options: argparse.Namespace) -> None:
    model = models.load(options.learned / "falcon").to(options.device)
    samples = datasets.balanced_subset(
        datasets.open_samples(options.learned / "canvases/test"), 260
    )
    loader = datasets.make_loader(
        samples, batch_size=256, train=True, size=64, augmentation="none", workers=0
    )
    images = next(iter(loader))[0].to(options.device) / 255
    model(images[:8])
    for count in (1, 32):
        race("Small FALcon", model, images[:count], min(count, 8), options.rounds)
    for count, chunk_size in itertools.product((32, 256), (64, 1024)):
        model.config = replace(model.config, chunk_size=chunk_size)
        peak = peak_megabytes(partial(model, images[:count]))
        print(f"  batch {count}, chunks of {chunk_size}: tensors peak at {peak:,.1f} MB")


def follow_the_square(_: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
    """Move each edge that still lies on something bright, and switch if most is dark."""
    light = inputs[0][:, 0].sign()
    edges = light[:, :, 0], light[:, :, -1], light[:, 0], light[:, -1], -light.flatten(1)
    return torch.stack([edge.mean(1) for edge in edges], 1).sign().to(logits) * 5


def falcon(options: argparse.Namespace) -> None:
    config = models.ClassifierConfig(tuple(datasets.imagenet_classes()), "resnet50", size=256)
    model = models.Falcon(models.Classifier(config)).eval().to(options.device)
    model.trained.fill_(True)
    on_gpu = options.device.type == "cuda"
    images = torch.zeros(32 if on_gpu else 1, 3, 256, 256, device=options.device)
    images[..., 35:205, 55:225] = 1  # 44% of the image
    model.dorsal.register_forward_hook(follow_the_square)
    model.dorsal(images[:1, :, :96, :96])
    race("FALcon, VGG16", model, images, 1, options.rounds if on_gpu else 1)


def gfnet(options: argparse.Namespace) -> None:
    model = models.GFNet().eval().to(options.device)
    model.trained.fill_(True)

    def encoders(patches: Tensor) -> None:
        for encoder in [model.global_encoder] + [model.local_encoder] * (model.config.steps - 1):
            encoder.forward_features(patches)

    matrices = [weight for weight in model.policy.parameters() if weight.ndim == 2]

    def read_policy() -> None:
        """A floor under any batch: each step waits for the last, and no cache holds these."""
        for weight in matrices * (model.config.steps - 1):
            weight.mv(weight[0])

    floor = medians([read_policy], options.rounds, options.device)[0]
    size = sum(weight.nbytes for weight in matrices)
    print(f"Reading the policy's {size / 1e6:.0f} MB for each patch: {1000 * floor:.1f} ms a batch")
    for count in (1, 256) if options.device.type == "cuda" else (1, 8, 16, 32):
        images = torch.rand(count, 3, 224, 224, device=options.device)
        patches = images[..., :96, :96].contiguous(memory_format=torch.channels_last)
        rivals: list[Callable[[], object]] = [partial(model, images), partial(encoders, patches)]
        seconds(rivals[0], options.device)
        ours, alone = (t / count for t in medians(rivals, options.rounds, options.device))
        print(
            f"GFNet, ResNet-50, batch {count}: {1000 * ours:,.1f} ms an image; its encoders "
            f"{1000 * alone:,.1f} ms; {ours / alone:.2f}× as long"
        )


def main() -> None:
    parts = {part.__name__: part for part in (small, falcon, gfnet)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="+", choices=parts)
    add("--learned", type=Path, help="the output of benchmarks/active_learning.py")
    add("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--rounds", type=int, default=3)
    options = parser.parse_args()
    if "small" in options.parts and options.learned is None:
        parser.error("small needs --learned")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with torch.no_grad():
        for name in options.parts:
            parts[name](options)


if __name__ == "__main__":
    main()
