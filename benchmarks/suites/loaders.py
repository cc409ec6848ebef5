"""An epoch of each loader, beside those of torchvision and webdataset."""

from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

from timing import Builder, Call, Case, Race
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fovtransforms._utils.extras import require
from fovtransforms.datasets import PRESETS, make_loader, open_samples, pack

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


class Epochs:
    """Passes over one set of photographs, in any format, as calls to time."""

    def __init__(self, options: Namespace) -> None:
        self.folder = photographs(options, BATCH if options.quick else 8 * BATCH)
        self.count, self._options = len(open_samples(self.folder)), options
        self.workers = 1 if options.workers is None else options.workers
        self.settings: dict[str, Any] = {
            "batch_size": BATCH,
            "workers": self.workers,
            "device": options.device,
        }

    def packed(self, name: str, format: Any = "webdataset", side: int = 256, **more: Any) -> Path:
        path = self._options.scratch / name
        sides: dict[str, Any] = {"short_side": side, "held_out_short_side": side}
        pack(self.folder, path, format, progress=False, **sides, **more)
        return path

    def of(self, loader: Iterable) -> Call:
        return lambda: sum(len(images.to(self._options.device)) for images, _ in loader)

    def decoding(self, path: Path) -> tuple[str, Call]:
        store = open_samples(path).store
        return "decoding", lambda: sum(len(store.pixels(id)) for id in range(self.count))

    def race(self, subject: str, cases: list[Case]) -> Race:
        detail = (
            f"CPU time over all processes, with {self.workers} for loading. Each loader does a 224 "
            "crop, a flip and RandAugment. The peers read the same images, packed in the default "
            "way."
        )
        return Race(subject, detail, cases, processes=True, steady=True)


def _race(options: Namespace) -> Race:
    epochs = Epochs(options)
    folder, count, workers = epochs.folder, epochs.count, epochs.workers
    shards, small = epochs.packed("shards", shard_size=4 * BATCH), epochs.packed("small", side=SIZE)
    address, floor = serve(shards), epochs.decoding(shards)

    def ours(source: Path | str, **settings: Any) -> Call:
        return epochs.of(make_loader(source, train=True, **epochs.settings, **settings))

    on_folder = {"ImageFolder": epochs.of(image_folder(folder, workers))}
    on_shards = on_folder | {"webdataset": epochs.of(plain_webdataset(shards, workers))}
    over_http = {"webdataset": epochs.of(plain_webdataset(shards, workers, address))}
    differences = partial(crop_differences, folder, shards)
    cases = [
        Case("folder", ours(folder), count, epochs.decoding(folder), on_folder),
        Case("shards", ours(shards), count, floor, on_shards, differences),
        Case("shards at 224", ours(small), count, epochs.decoding(small), on_shards),
        Case("shards over HTTP", ours(address), count, floor, over_http),
    ]
    if options.on_gpu:
        in_workers = ours(shards, augment_on_device=False)
        cases.append(Case("shards, workers augment", in_workers, count, floor, on_shards))
    return epochs.race("loaders", cases)


def races(options: Namespace) -> list[Builder]:
    return [partial(_race, options)]
