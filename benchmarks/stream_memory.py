"""Print the memory that a loader holds as it streams many samples from a local web server."""

import argparse
import io
import os
import tempfile
from pathlib import Path

import numpy as np
import usage
from PIL import Image
from suites.loaders import serve

from fovtransforms._utils.extras import require
from fovtransforms.datasets import make_loader
from fovtransforms.datasets.formats.packed import Index
from fovtransforms.datasets.formats.shard_scan import scan
from fovtransforms.datasets.formats.webdataset import INDEX

_SHARD = 10_000
_BATCH = 250


def write_shards(folder: Path, count: int) -> None:
    """One shard of tiny images, under `count` names, with an index to spare listing each."""
    Image.radial_gradient("L").resize((32, 32)).save(image := io.BytesIO(), "JPEG")
    with require("webdataset", "webdataset").TarWriter(str(folder / "0.tar")) as writer:
        for key in range(_SHARD):
            writer.write({"__key__": str(key), "jpg": image.getvalue(), "cls": key % 10})
    for number in range(1, count):
        os.link(folder / "0.tar", folder / f"{number}.tar")
    with (folder / "0.tar").open("rb") as shard:
        index = Index.join([scan(shard, "0.tar")] * count)
    index.rows["file"] = np.arange(count).repeat(_SHARD)
    index.sizes = {
        file: (folder / file).stat().st_size for file in map("{}.tar".format, range(count))
    }
    index.save(folder / INDEX)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=100, help=f"of {_SHARD} samples each (100)")
    shards = parser.parse_args().shards
    with tempfile.TemporaryDirectory() as scratch:
        write_shards(Path(scratch), shards)
        print(f"before: {usage.held() / 1e6:.0f} MB")
        address = serve(Path(scratch))
        loader = make_loader(address, batch_size=_BATCH, train=True, size=32, workers=1)
        for step, _ in enumerate(loader, 1):
            if step % (len(loader) // 10) == 0:
                print(f"{step * _BATCH:>9,} samples: {usage.held() / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
