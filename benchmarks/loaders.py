"""Time the loaders against torchvision, webdataset and FFCV, and watch their memory.

Every loader does the paper's training augmentation. Rates are images per second of CPU time,
summed over the main process and its workers, and are the median over epochs. The loaders take
turns, so that other load on the machine falls on all alike. A first epoch warms each up.
"""

import argparse
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fovtransforms.datasets import PRESETS, make_loader, pack
from fovtransforms.extras import require

SIZE = 224
BATCH = 64
SHAPES = [(375, 500), (333, 500), (500, 375), (375, 500), (400, 400)]  # common in ImageNet


def write_photo_like_images(folder: Path, count: int) -> None:
    """JPEGs with a photograph's 1/f spectrum and ImageNet's mean file size, about 110 kB."""
    random = np.random.default_rng(0)
    for number in range(count):
        if number < 100:
            height, width = SHAPES[number % len(SHAPES)]
            frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
            spectrum = np.fft.rfft2(random.standard_normal((4, height, width)))
            fields = np.fft.irfft2(spectrum / (frequency + 0.002) ** 1.55, (height, width))
            colour = fields[0] + 0.3 * fields[1:]
            pixels = (120 + 55 * colour / colour.std()).clip(0, 255).astype(np.uint8)
        file = folder / f"class{number % 10}" / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        if number < 100:
            Image.fromarray(pixels.transpose(1, 2, 0)).save(file, quality=95, subsampling=0)
        else:
            file.write_bytes(file.with_stem(str(number % 100)).read_bytes())


def torchvision_transform() -> v2.Compose:
    crop = [v2.Resize(SIZE), v2.RandomCrop(SIZE), v2.RandomHorizontalFlip()]
    return v2.Compose([*crop, v2.RandAugment(magnitude=15), v2.PILToTensor()])


def image_folder(folder: Path, workers: int) -> Iterable:
    data = ImageFolder(folder, torchvision_transform())
    return DataLoader(data, BATCH, True, num_workers=workers, persistent_workers=workers > 0)


def plain_webdataset(shards: Path, workers: int) -> Iterable:
    urls = [str(file) for file in sorted(shards.glob("*.tar"))]
    data = require("webdataset", "webdataset").WebDataset(urls, shardshuffle=100).shuffle(100)
    data = data.decode("pil").to_tuple("jpg;png", "cls").map_tuple(torchvision_transform(), None)
    return DataLoader(data, BATCH, num_workers=workers, persistent_workers=workers > 0)


class PlainFfcv:
    """FFCV's own loader and crop. It has no RandAugment, so torchvision's follows."""

    def __init__(self, file: Path, workers: int) -> None:
        ffcv = require("ffcv", "ffcv")
        crop = require("ffcv.fields.decoders", "ffcv").RandomResizedCropRGBImageDecoder
        image = [crop((SIZE, SIZE), scale=(0.7, 0.75), ratio=(1, 1))]
        self.loader = ffcv.Loader(
            str(file),
            BATCH,
            num_workers=max(1, workers),
            order=ffcv.loader.OrderOption.RANDOM,
            pipelines={"image": image, "checksum": None, "record": None},
        )
        self.augment = v2.Compose(torchvision_transform().transforms[2:])

    def __iter__(self) -> Iterator:
        for images, labels in self.loader:
            yield torch.stack([self.augment(Image.fromarray(image)) for image in images]), labels


def usage() -> tuple[float, float]:
    """CPU seconds, and megabytes of private memory, of this process and its children."""
    children = psutil.Process().children(recursive=True)
    seconds = time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)
    memory = sum(process.memory_full_info().uss for process in [psutil.Process(), *children])
    return seconds, memory / 1e6


def run_epoch(loader: Iterable, device: torch.device) -> tuple[float, float, float]:
    """Images per CPU second, images per second, and the growth of memory."""
    (before, memory_before), start = usage(), time.perf_counter()
    count = sum(len(images.to(device)) for images, _ in loader)
    if device.type == "cuda":
        torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    after, memory = usage()
    return count / (after - before), count / elapsed, memory - memory_before


def contenders(
    folder: Path, scratch: Path, workers: int, device: torch.device
) -> dict[str, Iterable]:
    ours = partial(make_loader, batch_size=BATCH, train=True, workers=workers, device=device)
    shards, file = scratch / "shards", scratch / "data.ffcv"
    pack(folder, shards, shard_size=4 * BATCH, progress=False)
    pack(folder, file, "ffcv", progress=False)
    pack(folder, scratch / "shards-224", short_side=SIZE, progress=False)
    loaders: dict[str, Iterable] = {
        "torchvision ImageFolder": image_folder(folder, workers),
        "make_loader, folder": ours(folder),
        "make_loader, shards": ours(shards),
        "make_loader, FFCV": ours(file),
        "make_loader, shards at 224": ours(scratch / "shards-224"),
    }
    if device.type == "cuda":
        loaders["shards, workers augment"] = ours(shards, augment_on_device=False)
    loaders["webdataset's pipeline"] = plain_webdataset(shards, workers)
    loaders["FFCV's pipeline"] = PlainFfcv(file, workers)
    return loaders


def crop_difference(folder: Path, packed: Path, preset: str) -> float:
    """The mean absolute difference between their evaluation crops, in levels of 255."""
    crops = partial(make_loader, batch_size=100, train=False, workers=0, preset=preset)
    exact, shrunk = (next(iter(crops(path)))[0].float() for path in (folder, packed))
    return (exact - shrunk).abs().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="class folders (default: generated images)")
    parser.add_argument("--images", type=int, default=1024, help="how many to generate")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.data or Path(scratch, "images")
        if not arguments.data:
            write_photo_like_images(folder, arguments.images)
        loaders = contenders(folder, Path(scratch), arguments.workers, arguments.device)
        for preset in PRESETS:
            difference = crop_difference(folder, Path(scratch, "shards"), preset)
            print(f"Packing changes {preset} crops by {difference:.2f} levels")
        rounds = [
            [run_epoch(loader, arguments.device) for loader in loaders.values()]
            for _ in range(1 + arguments.epochs)
        ]

    results = np.array(rounds[1:])  # [epoch, loader, measure]
    per_core, per_second, _ = np.median(results, axis=0).T
    ratio, growth = per_core / per_core[0], results[..., 2].sum(axis=0)
    print(f"{'':28}{'per CPU second':>16}{'ratio':>8}{'per second':>12}{'growth, MB':>12}")
    for row in zip(loaders, per_core, ratio, per_second, growth, strict=True):
        print("{:28}{:16.0f}{:8.2f}{:12.0f}{:12.0f}".format(*row))


if __name__ == "__main__":
    main()
