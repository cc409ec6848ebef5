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
from ..io.decoding import decode
from ..io.jpeg import is_plain_jpeg
from .class_names import numbers_in
from .errors import UnlabelledError, reading
from .formats.discovery import Data, find_parts, open_source, training_classes
from .formats.ffcv import PageTooSmallError, write_ffcv
from .formats.packed import VERSION, Encoded, Header
from .formats.webdataset import write_shards
from .loading.crops import resize, scaled_to
from .loading.workers import Workers, available_cores
from .samples import Samples
from .splits import may_validate

FORMATS = ("webdataset", "ffcv")
"""The formats that `pack` writes."""
_CHUNK = 32
_TRAINING_SIDE = 256
_USUAL_PAGE, _LARGE_PAGE = 2**23, 2**26  # FFCV writes whole pages, and an image must fit one.


@dataclass(frozen=True)
class _Encoder:
    """Shrinks large images to JPEG. Others keep their exact pixels."""

    samples: Samples
    short_sides: np.ndarray  # by position; 0 for an image that stays exact
    quality: int
    lossless_format: str

    def __call__(self, positions: np.ndarray) -> list[tuple[Encoded, int]]:
        return [self._encode(position) for position in positions.tolist()]

    def _encode(self, position: int) -> tuple[Encoded, int]:
        """The sample, and the short side to which it was shrunk, or 0."""
        side = int(self.short_sides[position])
        store, id = self.samples.store, int(self.samples.ids[position])
        with reading(where := store.locate(id)):
            data = store.read(id)
            pixels = decode(data, where) if isinstance(data, bytes) else data
            height, width = pixels.shape[:2]
            record = {"size": [width, height], **store.record(id)}
            record.pop("pack", None)
            record["fingerprint"] = store.fingerprint(id)
            if isinstance(data, bytes) and (orientation := store.orientation(id)) != 1:
                record["orientation"] = orientation
            if shrink := 0 < side < min(height, width):
                height, width = scaled_to(height, width, side)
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
        return Encoded(position, label, data, format, width, height, record), side if shrink else 0


def _save(pixels: np.ndarray, format: str, **options: int) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").save(stream, format, **options)
    return stream.getvalue()


def pack(
    folder: Data,
    output: str | os.PathLike,
    format: str = "webdataset",
    *,
    short_side: int | None = None,
    held_out_short_side: int = 0,
    quality: int = 90,
    shard_size: int = 10_000,
    workers: int | None = None,
    progress: bool = True,
) -> None:
    """Pack a class folder, or each part of a whole data set, for `make_loader` and `load_splits`.

    Ids, labels, class names, file names, boxes and fixations are kept. `output` appears only when
    it is complete.

    Args:
        folder: Anything that `open_samples` takes, with or without parts.
        output: A path that is new or an empty folder. A class folder becomes a folder of shards
            or one FFCV file; a root becomes a folder with one of those for each part.
        format: "webdataset" or "ffcv".
        short_side: Larger training images are shrunk to this and stored as JPEG; others keep their
            exact pixels. 0 shrinks none. By default it is 256 for a training part, and 0 for
            undivided data, which may be a test set.
        held_out_short_side: The same for validation and test images, and for the training images
            that `load_splits` would hold out.
        quality: JPEG quality of the shrunk images, from 1 to 100.
        shard_size: Samples in each WebDataset shard.
        workers: Encoding processes; by default one per core.
        progress: Show a progress bar.

    Raises:
        ValueError: For a value outside the above, or an `output` that lies inside the data.
        DataError: If the data is missing or an image is damaged. Nothing is left behind.
        FileExistsError: If `output` is taken, or another process is writing it.
    """
    check_choice("format", format, FORMATS)
    if min(short_side or 0, held_out_short_side) < 0:
        raise ValueError("A short side must be 0 or more.")
    if not 1 <= quality <= 100 or shard_size < 1:
        raise ValueError("quality must be from 1 to 100, and shard_size 1 or more.")
    output = Path(output).expanduser().resolve()
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise FileExistsError(f"{output} exists. Remove it, or choose another output.")
    if output.is_mount() or output == Path.cwd():
        raise ValueError(f"{output} is in use as a folder. Choose a new folder inside it.")
    parts = _plan(folder, output, ".ffcv" if format == "ffcv" else "")

    has_val = any(samples.part == "val" for samples in parts.values())

    with _appearing_whole(output) as partial:
        for name, samples in parts.items():
            sides = _short_sides(samples, short_side, held_out_short_side, has_val)
            encoder = _Encoder(samples, sides, quality, "raw" if format == "ffcv" else "png")
            writer = _Writer(encoder, name or output.name, workers, progress)
            if format == "ffcv":
                writer.ffcv(partial / name)
            else:
                writer.shards(partial / name, shard_size)


def _plan(data: Data, output: Path, suffix: str) -> dict[str, Samples]:
    """The samples to pack, by their path relative to `output`."""
    sources = find_parts(data)
    # A folder that exists stays a folder, so a lone file goes inside it.
    lone = f"data{suffix}" if suffix and output.is_dir() else ""
    plan = {}
    for part, source in sources.items():
        if isinstance(source.where, Path) and output.is_relative_to(source.where.resolve()):
            raise ValueError(f"{output} is inside {source.where}, where it would pass for a class.")
        try:
            samples = open_source(source)
        except UnlabelledError:
            if part == "test" and len(sources) > 1:
                continue
            raise
        shared = training_classes(source, sources) or []
        if {samples.classes[label] for label in np.unique(samples.labels)} <= {*shared}:
            samples = samples.with_classes(shared)
        plan[part + suffix if part else lone] = samples
    return plan


def _short_sides(samples: Samples, side: int | None, held_out: int, has_val: bool) -> np.ndarray:
    if samples.part in ("val", "test") or samples.store.cropped:
        return np.full(len(samples), held_out)
    if side is None:
        side = _TRAINING_SIDE if samples.part == "train" else 0
    return np.where(may_validate(samples, has_val), held_out, side)


@dataclass(frozen=True)
class _Writer:
    """Writes one part."""

    encoder: _Encoder
    title: str
    workers: int | None
    progress: bool

    def shards(self, folder: Path, shard_size: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # Shards are shuffled once, for the sake of tools that stream them.
        order = np.random.default_rng(0).permutation(len(self.encoder.samples))
        header = self._header()
        write_shards(folder, self._encoded(order, header), header, shard_size)

    def ffcv(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        order = np.arange(len(self.encoder.samples))
        header = self._header()
        try:
            write_ffcv(file, self._encoded(order, header), header, len(order), _USUAL_PAGE)
        except PageTooSmallError:
            write_ffcv(file, self._encoded(order, header), header, len(order), _LARGE_PAGE)

    def _header(self) -> Header:
        samples, store = self.encoder.samples, self.encoder.samples.store
        classes = samples.classes if store.named or not numbers_in(samples.classes) else None
        counts = store.annotation_counts()
        return Header(classes, store.shrunk_to, counts, VERSION, store.cropped, samples.part)

    def _encoded(self, order: np.ndarray, header: Header) -> Iterator[Encoded]:
        """Yield the samples in this order, noting in `header` when one has been shrunk."""
        chunks = np.split(order, range(_CHUNK, len(order), _CHUNK))
        count = min(available_cores(), len(chunks)) if self.workers is None else self.workers
        with tqdm(
            desc=self.title, total=len(order), unit=" images", disable=not self.progress
        ) as bar:
            for chunk in Workers(self.encoder, count).map(chunks):
                for sample, side in chunk:
                    if side:
                        header.shrunk_to = min(side, header.shrunk_to or side)
                    yield sample
                bar.update(len(chunk))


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
