"""Tar files as other tools write them."""

import io
import tarfile

from PIL import Image


def grey_png(level):
    Image.new("RGB", (4, 4), (level % 256,) * 3).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def sample(key, label):
    """The members of a sample whose grey level is its label."""
    return [(f"{key}.cls", b"%d" % label), (f"{key}.png", grey_png(label))]


def write_tar(file, members, mode="w"):
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, mode) as tar:
        for name, data in members:
            (info := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file
