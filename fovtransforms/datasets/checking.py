"""Reading all of a data set, to list what is wrong with it before a long job meets it."""

import warnings
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from tqdm import tqdm

from .annotations import coordinates
from .errors import DataError, UnlabelledError, reading
from .formats.discovery import Data, find_parts, open_as_it_is
from .formats.folder import Folder
from .loading.crops import scaled_to
from .loading.streamed import streamed_under
from .loading.streaming import stored_order
from .loading.workers import Workers, available_cores
from .samples import Samples, Store

_CHUNK = 32


@dataclass
class Checkup:
    """What `check` found.

    Attributes:
        parts: The samples of each part that opened, or under "data" those of undivided data.
        faults: What would stop or mislead a job, each with its file.
        notes: What may be meant, but is worth a look.
    """

    parts: dict[str, Samples] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check(data: Data, *, workers: int | None = None, progress: bool = True) -> Checkup:
    """Decode every image of every part, and compare the parts. Nothing is changed.

    Args:
        data: Anything that `open_samples` takes.
        workers: Decoding processes; by default one per core.
        progress: Show a progress bar.

    Returns:
        A record of the `faults`, which would stop or mislead a job, and the `notes`, which are
            worth a look. Both are lists of messages. Its `parts` has the samples of each part.

    Raises:
        DataError: If there is no data at all, or it is unclear what its parts are.
    """
    found, sources = Checkup(), find_parts(data)
    for part, source in sources.items():
        try:
            found.parts[part or "data"] = open_as_it_is(source)
        except DataError as error:
            is_blind_test = isinstance(error, UnlabelledError) and part == "test"
            (found.notes if is_blind_test else found.faults).append(str(error))
    for name, samples in found.parts.items():
        _check_folders(samples, found)
        _check_images(samples, name, workers, progress, found)
    _compare_parts(found)
    return found


def _check_folders(samples: Samples, found: Checkup) -> None:
    store = samples.store
    if len(classes := _classes_of(samples)) == 1 and samples.part not in ("val", "test"):
        found.faults.append(f"{store.path} has one class, {min(classes)!r}, which is not a task.")
    if isinstance(store, Folder):
        messages = found.notes if samples.part in ("val", "test") else found.faults
        messages += [f"{store.path / folder} holds no images." for folder in store.empty_folders]
        for suffix, count in store.other_files.most_common():
            kind = f"{suffix} files" if suffix else "files with no suffix"
            found.notes.append(f"{store.path} has {kind}, which are ignored: {count}.")


def _check_images(
    samples: Samples, title: str, workers: int | None, progress: bool, found: Checkup
) -> None:
    try:
        fields = list(samples.store.annotation_counts())
    except DataError as error:
        fields = []
        found.faults.append(str(error))
    chunks = np.split(samples.ids[stored_order(samples)], range(_CHUNK, len(samples), _CHUNK))
    if streamed_under(samples.store):
        workers = 0  # Each would download all of it.
    count = min(available_cores(), len(chunks)) if workers is None else workers
    results = Workers(partial(_decode_all, samples.store, fields), count).map(chunks)
    with tqdm(
        desc=title, total=len(samples), unit=" images", leave=False, disable=not progress
    ) as bar:
        for ids, (faults, notes) in zip(chunks, results, strict=True):
            found.faults += faults
            found.notes += notes
            bar.update(len(ids))


def _decode_all(store: Store, fields: list[str], ids: np.ndarray) -> tuple[list[str], list[str]]:
    faults = []
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        for id in ids.tolist():
            try:
                with reading(store.locate(id)):
                    height, width, _ = store.pixels(id).shape
                    scaled_to(height, width, 1)  # which refuses mere strips
                    for kind in fields:
                        coordinates(store.record(id), kind)
            except DataError as error:
                faults.append(str(error))
            except ImportError as error:
                faults.append(f"Cannot read {store.locate(id)}: {error}")
    return faults, [str(doubt.message) for doubt in doubts]


def _compare_parts(found: Checkup) -> None:
    if not (train := found.parts.get("train")):
        return
    seen = train.fingerprints()
    for samples in (samples for samples in found.parts.values() if samples is not train):
        if strangers := sorted(_classes_of(samples) - _classes_of(train)):
            found.faults.append(
                f"{samples.store.path} has classes with no training image: {strangers}."
            )
        _, here, there = np.intersect1d(samples.fingerprints(), seen, return_indices=True)
        for id, twin in zip(samples.ids[here].tolist(), train.ids[there].tolist(), strict=True):
            found.notes.append(
                f"{samples.store.locate(id)} is also a training image: {train.store.locate(twin)}"
            )


def _classes_of(samples: Samples) -> set[str]:
    return {samples.classes[label] for label in np.unique(samples.labels)}
