"""Opening data of each kind, and knowing its images again."""

import io
import os
import tarfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import webdataset
from PIL import Image
from timing import Builder, Case, Race
from torchvision.datasets import ImageFolder

from fovtransforms.datasets import open_samples

from .inputs import photographs

_CLASSES = 10


def _write_small_images(root: Path, count: int) -> None:
    """The same 32×32 JPEGs as class folders, a table, a shard and a parquet file."""
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG")
    image, labels = stream.getvalue(), [number % _CLASSES for number in range(count)]
    names = [f"class{label}/{number}.jpg" for number, label in enumerate(labels)]
    with tarfile.open(root / "all.tar", "w") as tar:
        for name, label in zip(names, labels, strict=True):
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_bytes(image)
            for member, data in ((name, image), (name.replace("jpg", "cls"), b"%d" % label)):
                (info := tarfile.TarInfo(member)).size = len(data)
                tar.addfile(info, io.BytesIO(data))
    (root / "all.csv").write_text("".join(f"{name},{name.split('/')[0]}\n" for name in names))
    images = [{"bytes": image, "path": name} for name in names]
    table = pyarrow.table({"image": images, "label": labels})
    pyarrow.parquet.write_table(table, root / "all.parquet", 100, use_dictionary=False)


def _opening(options: Namespace) -> Race:
    count = 500 if options.quick else 20_000
    (root := options.scratch / "small-images").mkdir()
    _write_small_images(root, count)
    shard, parquet = root / "all.tar", root / "all.parquet"

    def afresh(file: Path) -> None:
        os.utime(file)  # or its index would be reused
        open_samples(file)

    def stream() -> int:
        return sum(1 for _ in webdataset.WebDataset(str(shard), shardshuffle=False))

    listing = "os.walk", lambda: list(os.walk(root))
    cases = [
        Case(
            "class folders",
            partial(open_samples, root),
            count,
            listing,
            {"ImageFolder": partial(ImageFolder, root)},
        ),
        Case("table", partial(open_samples, root / "all.csv"), count, listing),
        Case(
            "another tool's shard",
            partial(afresh, shard),
            count,
            ("reading it", shard.read_bytes),
            {"a pass of webdataset": stream},
        ),
        Case(
            "parquet",
            partial(afresh, parquet),
            count,
            ("read_table", partial(pyarrow.parquet.read_table, parquet, use_threads=False)),
        ),
    ]
    return Race("opening data", "32×32 JPEGs, with no index at hand.", cases)


def _hashing(options: Namespace) -> Race:
    folder = photographs(options, 32 if options.quick else 1024)
    samples = open_samples(folder)
    floor = "reading", lambda: [len(samples.store.read(id)) for id in samples.ids.tolist()]
    cases = [
        Case("digests", samples.digests, len(samples), floor),
        Case("fingerprints", lambda: open_samples(folder).fingerprints(), len(samples), floor),
    ]
    return Race("knowing images", "JPEGs of ImageNet's size, in the page cache.", cases)


def races(options: Namespace) -> list[Builder]:
    return [partial(_opening, options), partial(_hashing, options)]
