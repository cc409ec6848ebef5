"""An epoch of each loader, beside those of torchvision, webdataset and FFCV."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Any

import torch
from PIL import Image
from timing import Builder, Call, Case, Race
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fovtransforms._utils.extras import require
from fovtransforms.datasets import PRESETS, make_ffcv_loader, make_loader, open_samples, pack

from .inputs import photographs

SIZE = 224
BATCH = 64


def torchvision_transform() -> v2.Compose:
    crop = [v2.Resize(SIZE), v2.RandomCrop(SIZE), v2.RandomHorizontalFlip()]
    return v2.Compose([*crop, v2.RandAugment(magnitude=15), v2.PILToTensor()])


def image_folder(folder: Path, workers: int) -> Iterable:
    data = ImageFolder(folder, torchvision_transform())
    return DataLoader(data, BATCH, True, num_workers=workers, persistent_workers=workers > 0)


def serve(folder: Path) -> str:
    """The address of a web server for `folder`, which lasts as long as this process."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=str(folder)))
    server.handle_error = lambda *_: None  # type: ignore[method-assign]  # A client may hang up.
    Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def plain_webdataset(shards: Path, workers: int, address: str | None = None) -> Iterable:
    urls = [f"{address or shards}/{file.name}" for file in sorted(shards.glob("*.tar"))]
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


def crop_differences(folder: Path, packed: Path) -> dict[str, float]:
    """The mean absolute difference between their evaluation crops, in levels of 255."""
    differences = {}
    for preset in PRESETS:
        crops = partial(make_loader, batch_size=100, train=False, workers=0, preset=preset)
        exact, shrunk = (next(iter(crops(path)))[0].float() for path in (folder, packed))
        differences[f"levels that packing moves {preset} crops"] = (
            (exact - shrunk).abs().mean().item()
        )
    return differences


def _race(options: Namespace) -> Race:
    folder, device = photographs(options, BATCH if options.quick else 16 * BATCH), options.device
    workers = 1 if options.workers is None else options.workers
    shards, small, file = (options.scratch / name for name in ("shards", "small", "data.ffcv"))
    shrunk = partial(pack, folder, short_side=256, held_out_short_side=256, progress=False)
    shrunk(shards, shard_size=4 * BATCH)
    shrunk(small, short_side=SIZE, held_out_short_side=SIZE)
    samples = open_samples(folder)

    def epoch(loader: Iterable) -> Call:
        return lambda: sum(len(images.to(device)) for images, _ in loader)

    def decoding(path: Path) -> tuple[str, Call]:
        store = open_samples(path).store
        return "decoding", lambda: sum(len(store.pixels(id)) for id in range(len(samples)))

    def case(name: str, path: Path, peers: dict[str, Call], **settings: Any) -> Case:
        loader = partial(make_loader, batch_size=BATCH, train=True, workers=workers, device=device)
        figures = partial(crop_differences, folder, path) if name == "shards" else dict
        return Case(
            name, epoch(loader(path, **settings)), len(samples), decoding(path), peers, figures
        )

    peers = {"ImageFolder": epoch(image_folder(folder, workers))}
    cases = [case("folder", folder, peers)]
    peers = peers | {"webdataset": epoch(plain_webdataset(shards, workers))}
    cases += [case("shards", shards, peers), case("shards at 224", small, peers)]
    address = serve(shards)
    streamed = make_loader(address, batch_size=BATCH, train=True, workers=workers, device=device)
    over_http = {"webdataset": epoch(plain_webdataset(shards, workers, address))}
    cases.append(
        Case("shards over HTTP", epoch(streamed), len(samples), decoding(shards), over_http)
    )
    if options.on_gpu:
        cases.append(case("shards, workers augment", shards, peers, augment_on_device=False))
    if find_spec("ffcv"):
        shrunk(file, "ffcv")
        peers = peers | {"FFCV": epoch(PlainFfcv(file, workers))}
        on_ffcv = make_ffcv_loader(file, batch_size=BATCH, workers=workers, device=device)
        cases.append(case("FFCV file", file, peers))
        cases.append(Case("make_ffcv_loader", epoch(on_ffcv), len(samples), decoding(file), peers))
    detail = (
        f"CPU time over all processes, with {workers} for loading. Each loader does a 224 crop, a "
        "flip and RandAugment. The peers read the same images, packed in the default way."
    )
    return Race("loaders", detail, cases, processes=True, steady=True)


def races(options: Namespace) -> list[Builder]:
    return [partial(_race, options)]
