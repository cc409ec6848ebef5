"""Packing image folders into WebDataset shards or FFCV files."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from .._utils.atomic_files import try_lock
from .._utils.checks import check_choice
from .errors import reading
from .formats.discovery import Source, find_parts, find_source, open_source, training_classes
from .formats.ffcv import write_ffcv
from .formats.packed import Encoded, Header
from .formats.webdataset import write_shards
from .images import decode, is_plain_jpeg
from .loading.crops import resize, scaled_to
from .loading.workers import Workers, available_cores
from .samples import Samples

FORMATS = ("webdataset", "ffcv")
_CHUNK = 32


@dataclass(frozen=True)
class _Encoder:
    """Shrinks large images to JPEG. Others keep their exact pixels."""

    samples: Samples
    short_side: int
    quality: int
    lossless_format: str

    def __call__(self, positions: np.ndarray) -> list[tuple[Encoded, bool]]:
        return [self._encode(position) for position in positions.tolist()]

    def _encode(self, position: int) -> tuple[Encoded, bool]:
        store, id = self.samples.store, int(self.samples.ids[position])
        with reading(where := store.locate(id)):
            data = store.read(id)
            pixels = decode(data, where) if isinstance(data, bytes) else data
            height, width = pixels.shape[:2]
            record = {"size": [width, height], **store.record(id)}
            record.pop("pack", None)
            if shrink := 0 < self.short_side < min(height, width):
                height, width = scaled_to(height, width, self.short_side)
                # Bicubic keeps the detail that the loader's own bilinear resize expects to find.
                pixels = resize(pixels, (height, width), "bicubic")
                data, format = _save(pixels, "jpeg", quality=self.quality, subsampling=0), "jpg"
            elif isinstance(data, bytes) and is_plain_jpeg(data):
                format = "jpg"
            elif (format := self.lossless_format) == "raw":
                data = pixels[..., :3].tobytes()
            else:
                data = _save(pixels, format)
        label = int(self.samples.labels[position])
        return Encoded(position, label, data, format, width, height, record), shrink


def _save(pixels: np.ndarray, format: str, **options: int) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").save(stream, format, **options)
    return stream.getvalue()


def pack(
    folder: str | os.PathLike,
    output: str | os.PathLike,
    format: str = "webdataset",
    *,
    short_side: int = 256,
    quality: int = 90,
    shard_size: int = 10_000,
    workers: int | None = None,
    progress: bool = True,
) -> None:
    """Pack a class folder, or each part of a whole data set, for `make_loader` and `load_splits`.

    Ids, labels, class names, file names, boxes and fixations are kept. `output` appears only when
    it is complete.

    Args:
        folder: Class folders, or a data set's root as `load_splits` takes it.
        output: A path that is new or an empty folder. A class folder becomes a folder of shards
            or one FFCV file; a root becomes a folder with one of those for each part.
        format: "webdataset" or "ffcv".
        short_side: Larger images are shrunk to this and stored as JPEG; others keep their exact
            pixels. 0 shrinks none.
        quality: JPEG quality of the shrunk images, from 1 to 100.
        shard_size: Samples in each WebDataset shard.
        workers: Encoding processes; by default one per core.
        progress: Show a progress bar.

    Raises:
        DataError: An image is damaged. Nothing is left behind.
        FileExistsError: `output` is taken, or another process is writing it.
    """
    check_choice("format", format, FORMATS)
    if short_side < 0 or not 1 <= quality <= 100 or shard_size < 1:
        raise ValueError("short_side must be 0 or more, quality 1 to 100 and shard_size 1 or more.")
    output = Path(output).expanduser().resolve()
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise FileExistsError(f"{output} exists. Remove it, or choose another output.")
    if output.is_mount() or output == Path.cwd():
        raise ValueError(f"{output} is in use as a folder. Choose a new folder inside it.")
    parts = _plan(find_source(folder), output, ".ffcv" if format == "ffcv" else "")

    with _appearing_whole(output) as partial:
        for name, samples in parts.items():
            target = partial / name
            (target.parent if format == "ffcv" else target).mkdir(parents=True, exist_ok=True)
            store = samples.store
            classes = samples.classes if store.named else None
            header = Header(classes, store.shrunk_to, store.annotation_counts())
            encoder = _Encoder(samples, short_side, quality, "raw" if format == "ffcv" else "png")
            # Shards are shuffled once, for the sake of tools that stream them.
            order = np.arange(len(samples))
            if format == "webdataset":
                np.random.default_rng(0).shuffle(order)
            encoded = _encode_all(encoder, order, header, workers)
            title = name or output.name
            with tqdm(encoded, title, len(samples), unit=" images", disable=not progress) as stream:
                if format == "ffcv":
                    page_size = 2**23 if 0 < short_side <= 512 else 2**26
                    write_ffcv(target, stream, header, len(samples), page_size)
                else:
                    write_shards(target, stream, header, shard_size)


def _plan(root: Source, output: Path, suffix: str) -> dict[str, Samples]:
    """The samples to pack, by their path relative to `output`."""
    sources = find_parts(root)
    # A folder that exists stays a folder, so a lone file goes inside it.
    lone = f"data{suffix}" if suffix and output.is_dir() else ""
    plan = {}
    for name, source in ({p + suffix: s for p, s in sources.items()} or {lone: root}).items():
        if output.is_relative_to(source[0].resolve()):
            raise ValueError(f"{output} is inside {source[0]}, where it would pass for a class.")
        samples = open_source(source)
        shared = training_classes(source, sources) or []
        plan[name] = samples.with_classes(shared) if {*samples.classes} <= {*shared} else samples
    return plan


def _encode_all(
    encoder: _Encoder, order: np.ndarray, header: Header, workers: int | None
) -> Iterator[Encoded]:
    """Yield the samples in this order, noting in `header` when one has been shrunk."""
    chunks = np.split(order, range(_CHUNK, len(order), _CHUNK))
    count = min(available_cores(), len(chunks)) if workers is None else workers
    for chunk in Workers(encoder, count).map(chunks):
        for sample, shrunk in chunk:
            if shrunk:
                header.shrunk_to = min(encoder.short_side, header.shrunk_to or encoder.short_side)
            yield sample


@contextmanager
def _appearing_whole(output: Path) -> Iterator[Path]:
    """Give a hidden path to fill, which becomes `output` once it is all on disk.

    The path is always the same, so that the next attempt clears what a killed one left.
    """
    scratch = output.with_name(f".{output.name}.partial")
    scratch.mkdir(parents=True, exist_ok=True)
    with (scratch / "lock").open("w") as lock:
        if not try_lock(lock):
            raise FileExistsError(f"Another process is writing {output}.")
        try:
            shutil.rmtree(work := scratch / "work", ignore_errors=True)
            work.mkdir()
            yield work / output.name
            for file in filter(Path.is_file, work.rglob("*")):
                with file.open("rb") as stream:
                    os.fsync(stream.fileno())
            (work / output.name).rename(output)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
