import numpy as np
import pytest
import torch
import torch.distributed as dist
from PIL import Image

from fovtransforms.datasets import make_loader, pack


@pytest.fixture(scope="session")
def write_classes():
    """Write smooth random images of assorted sizes: `counts[name]` of them in each class folder."""

    def write(folder, counts, side=20, suffix="jpg"):
        random = np.random.default_rng(0)
        for name, count in counts.items():
            (folder / name).mkdir(parents=True)
            for number in range(count):
                size = tuple(random.integers(side, side * 3 // 2, 2).tolist())
                image = Image.fromarray(random.integers(0, 256, (4, 4, 3), dtype=np.uint8))
                image = image.resize(size, Image.Resampling.BICUBIC)
                image.save(folder / name / f"{number:03d}.{suffix}", quality=95)
        return folder

    return write


@pytest.fixture(scope="session")
def pack_as():
    """Pack a folder in one of the three formats; "folder" leaves it as it is."""

    def packed(format, folder, output, **options):
        if format == "folder":
            return folder
        pytest.importorskip(format)
        pack(folder, output, format, **{"workers": 0, "progress": False, **options})
        return output

    return packed


@pytest.fixture(scope="session")
def read_all():
    """One pass, as one tensor for the images, one for the labels and one for each field."""

    def read(path, **options):
        defaults = {"batch_size": 8, "train": False, "size": 16, "workers": 0}
        batches = make_loader(path, **defaults | options)
        return [torch.cat(column) for column in zip(*batches, strict=True)]

    return read


@pytest.fixture(scope="session")
def animals(tmp_path_factory, write_classes):
    """37 images in three classes. Tests must not change them."""
    return write_classes(tmp_path_factory.mktemp("animals"), {"cat": 13, "dog": 17, "eel": 7})


@pytest.fixture(scope="session", params=["folder", "webdataset", "ffcv"])
def stored_animals(request, animals, tmp_path_factory, pack_as):
    """`animals` in each format; as shards, two uneven ones."""
    return pack_as(request.param, animals, tmp_path_factory.mktemp("pack") / "out", shard_size=30)


@pytest.fixture
def as_rank(monkeypatch):
    def pretend(rank, ranks):
        monkeypatch.setattr(dist, "is_initialized", lambda: True)
        monkeypatch.setattr(dist, "get_rank", lambda: rank)
        monkeypatch.setattr(dist, "get_world_size", lambda: ranks)

    return pretend
