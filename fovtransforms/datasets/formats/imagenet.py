"""The labels of the flat validation folders of ImageNet and Tiny ImageNet."""

import csv
import io
import tarfile
from pathlib import Path

from ..._utils.extras import require
from ..errors import DataError, reading
from .folder import Folder, list_folder, only_images

_DEVKIT = "ILSVRC2012_devkit_t12"
_DEVKIT_FILES = ("data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt")
_KAGGLE_LABELS = "LOC_val_solution.csv"
_TINY_LABELS = "val_annotations.txt"
VALIDATION_PREFIX = "ILSVRC2012_val_"


def is_flat_validation(folders: list[str], files: list[str]) -> bool:
    """Whether a folder with these contents is one that `flat_validation` reads."""
    if _TINY_LABELS in files:
        return folders == ["images"]
    return not folders and any(
        name.startswith(VALIDATION_PREFIX) for name in only_images(files)[:1]
    )


def flat_validation(path: Path) -> Folder:
    """Label the validation images in `path`, and order them as class folders would."""
    if (table := path / _TINY_LABELS).exists():
        with reading(table):
            rows = filter(None, map(str.split, table.read_text(encoding="utf-8-sig").splitlines()))
            classes = {f"images/{name.partition('.')[0]}": wnid for name, wnid, *_ in rows}
        if list_folder(path / "images")[0]:  # Many people sort them in place.
            return Folder.by_class(path / "images")
        names = [f"images/{name}" for name in only_images(list_folder(path / "images")[1])]
    else:
        with reading(f"ImageNet's labels for {path}"):
            classes, names = _find_labels(path), only_images(list_folder(path)[1])
    if not names:
        raise DataError(f"{path} holds no images.")
    try:
        labelled = sorted((classes[name.partition(".")[0]], name) for name in names)
    except KeyError as error:
        raise DataError(f"ImageNet's validation labels do not list {error} in {path}.") from None
    return Folder(path, [name for _, name in labelled], [wnid for wnid, _ in labelled])


def _find_labels(path: Path) -> dict[str, str]:
    # Kaggle's table is four levels above its images.
    for folder in [path, *path.parents][:5]:
        if (folder / _DEVKIT).is_dir():
            return _devkit_labels(*((folder / _DEVKIT / f).read_bytes() for f in _DEVKIT_FILES))
        if (archive := folder / f"{_DEVKIT}.tar.gz").is_file():
            with tarfile.open(archive) as tar:
                files = [tar.extractfile(f"{_DEVKIT}/{name}") for name in _DEVKIT_FILES]
                return _devkit_labels(*(file.read() for file in files if file))
        if (table := folder / _KAGGLE_LABELS).is_file():
            with reading(table):
                return _kaggle_labels(table.read_text(encoding="utf-8-sig"))
    raise DataError(
        f"The labels of the images in {path} are in ImageNet's devkit. "
        f"Put {_DEVKIT}.tar.gz or {_KAGGLE_LABELS} in {path.parent}."
    )


def _kaggle_labels(text: str) -> dict[str, str]:
    rows = csv.DictReader(text.splitlines(), restval="", skipinitialspace=True)
    if not {"ImageId", "PredictionString"} <= {*(rows.fieldnames or ())}:
        raise ValueError("its first line must be Kaggle's: ImageId,PredictionString")
    words = ((row["ImageId"].strip(), row["PredictionString"].split()) for row in rows)
    return {image: prediction[0] for image, prediction in words if prediction}


def _devkit_labels(meta: bytes, ground_truth: bytes) -> dict[str, str]:
    # The devkit numbers the classes in an order of its own.
    synsets = require("scipy.io", "imagenet").loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
    wnids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    return {
        f"{VALIDATION_PREFIX}{number:08d}": wnids[int(label)]
        for number, label in enumerate(ground_truth.split(), start=1)
    }
