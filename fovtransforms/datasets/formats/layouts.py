"""Telling from what lies at a path which kind of data it is, and where its parts are."""

import glob
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..._utils.extras import require
from ..errors import DataError, UnlabelledError
from ..samples import Part, Samples
from . import cifar, imagenet, parquet, table
from . import ffcv as ffcv_files
from . import webdataset as shards
from .folder import Folder, dead_link, holds_images, is_image, list_folder, only_images
from .part_names import part_of, part_of_folder

_SERIES_SUFFIXES = shards.SUFFIXES + parquet.SUFFIXES
_PUBLISHERS_FOLDERS = ("cifar-10-batches-py", "cifar-10-batches-bin", "ILSVRC/Data/CLS-LOC")
_NO_CLASS = re.compile(r"(?i)(^|[\W_])(images?|imgs?|jpe?gs?|train|val|valid|test)($|[\W_])")


class Source(NamedTuple):
    """Data that has been found, but not yet indexed. `part` is what its name says it is."""

    open: Callable[[], Samples]
    where: Path | str
    part: Part | None = None


Parts = dict[Part | None, Source]
"""A data set's parts. Data that is not divided, or a part given by itself, is under None."""


def parts_at(path: str | os.PathLike) -> Parts:
    """What the folder, file or pattern at `path` holds."""
    path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (keeps links)
    if path.is_dir():
        part = part_of_folder(path.name)
        parts = _parts_in(path) or {None: Source(partial(_open_folder, path), path)}
        if parts.keys() in ({None}, {part}):
            [source] = parts.values()
            return {None: Source(source.open, path, part)}
        return parts
    if path.is_symlink() and not path.exists():
        raise dead_link(path)
    files = [path] if path.exists() else _matches(path)
    # A star asks for every shard, unless it picks among their numbers.
    whole = "*" in path.name and not re.search(r"\d\*|\*\d|[?\[]|\{\d", path.name)
    parts = _parts_of_files(files, whole)
    if len(parts) > 1:
        return parts
    [source] = parts.values()
    return {None: source._replace(part=source.part or part_of_folder(files[0].parent.name))}


def training_part_beside(path: Path) -> Source | None:
    """The training part that lies next to a validation or test part."""
    if part_of_folder(path.stem) in ("val", "test"):
        for entry in sorted(path.parent.iterdir()):
            if part_of_folder(entry.stem) == "train" and entry.suffix == path.suffix:
                is_class = entry.is_dir() and not _is_labelled(entry)
                return None if is_class else parts_at(entry).get(None)
    return None


def _matches(pattern: Path) -> list[Path]:
    if not (str(pattern).endswith(_SERIES_SUFFIXES) and re.search(r"[*?\[{]", str(pattern))):
        raise DataError(f"{pattern} does not exist.")
    globs = [str(pattern)]
    if "{" in str(pattern):
        globs = require("braceexpand", "webdataset").braceexpand(str(pattern))
    files: list[Path] = []
    for one in globs:
        if not (matches := sorted(glob.glob(one))):  # noqa: PTH207 (absolute pattern)
            raise DataError(f"No shard matches {one}.")
        files += map(Path, matches)
    return list(dict.fromkeys(files))


def _parts_in(root: Path) -> Parts:
    """Empty for class folders."""
    folders, files = list_folder(root)
    for suffix in ("", ".bin"):
        if {f"data_batch_1{suffix}", f"test_batch{suffix}"} & set(files):
            return {
                part: Source(partial(_open_files, [root / (n + suffix) for n in names]), root, part)
                for part, names in cifar.BATCHES.items()
            }
    if parts := _part_folders(root, folders, files):
        packs = [root / name for name in files if name.endswith(ffcv_files.SUFFIXES)]
        packs = [file for file in packs if part_of(file.name)]
        return (_parts_of_files(packs) if packs else {}) | parts
    for name in [*_PUBLISHERS_FOLDERS, *(folders if len(folders) == 1 else [])]:
        if (root / name).is_dir() and (parts := _parts_in(root / name)):
            return parts
    found = _data_files(root)
    return _parts_of_files(found, whole=True) if found else {}


def _part_folders(root: Path, folders: list[str], files: list[str]) -> Parts:
    """Parts that are empty or dead links count, so that nothing else is taken in their place."""
    found: dict[Part, Path] = {}
    dead_links = [name for name in files if part_of_folder(name) and not (root / name).exists()]
    for name in folders + dead_links:
        folder, part = root / name, part_of_folder(name)
        if part and (part != "test" or _is_empty(folder) or _is_labelled(folder)):
            if part in found and not (_is_empty(folder) or _is_empty(found[part])):
                raise DataError(f"Both {found[part]} and {folder} could be the {part} part.")
            if part not in found or not _is_empty(folder):
                found[part] = folder
    labelled = [folder for folder in found.values() if _is_labelled(folder)]
    if not labelled or (len(labelled) == 1 and _is_a_class(labelled[0])):
        return {}
    return {part: Source(partial(_open_folder, at), at, part) for part, at in found.items()}


def _is_empty(folder: Path) -> bool:
    return not folder.is_dir() or not any(list_folder(folder))


def _is_labelled(folder: Path) -> bool:
    """False for a folder of bare images: a class that is called "train", or a blind test set."""
    if _is_empty(folder):
        return False
    folders, files = list_folder(folder)
    images = only_images(files)
    if imagenet.is_flat_validation(folders, files) or _data_files(folder):
        return True
    return folders != ["images"] and (bool(folders) or not images)


def _is_a_class(folder: Path) -> bool:
    """Whether the only folder with a part's name stands among classes, as `train/steam` may."""
    inside, files = list_folder(folder)
    for name in list_folder(folder.parent)[0] if inside else ():
        other = folder.parent / name
        if part_of(name) or not holds_images(other) or set(inside) & set(list_folder(other)[0]):
            continue
        if len(inside) == 1 or only_images(files):
            return True
        raise DataError(
            f"{folder} could be a class beside {name}, or a part of a data set. If it is a class, "
            "rename it; if it is a part, give it by itself."
        )
    return False


def _data_files(folder: Path) -> list[Path]:
    """A folder's shards, FFCV files, parquet files or tables, unless it has class folders."""
    folders, files = list_folder(folder)

    def having(suffixes: tuple[str, ...]) -> list[Path]:
        return [folder / name for name in files if name.lower().endswith(suffixes)]

    packs = shards.shards_in(folder) or having(ffcv_files.SUFFIXES) or having(parquet.SUFFIXES)
    tables = [file for file in having(table.SUFFIXES) if "submission" not in file.name.lower()]
    if not packs and not tables:
        return []
    pictured: list[str] = []
    for name in (name for name in folders if holds_images(folder / name)):
        pictured.append(name)
        if len(pictured) > 1 and not all(map(_NO_CLASS.search, pictured)):
            return []
    if pictured:  # An archive beside them is what they were unpacked from.
        return _likeliest(tables) or having(parquet.SUFFIXES)
    return packs or (_likeliest(tables) if only_images(files) or not folders else [])


def _likeliest(tables: list[Path]) -> list[Path]:
    return [file for file in tables if part_of(file.name)] or tables


def _is_table(file: Path) -> bool:
    return file.suffix.lower() in table.SUFFIXES


def _parts_of_files(files: list[Path], whole: bool = False) -> Parts:
    """Sort files into parts by their names, or a lone table's rows by their own column."""
    if len(files) == 1 and _is_table(file := files[0]):
        rows: dict[Part | None, list[table.Row]] = {}
        for row in table.read_table(file):
            rows.setdefault(row.part or part_of(file.name), []).append(row)
        return {
            part: Source(partial(table.open_rows, file, some), file, part)
            for part, some in rows.items()
        }
    groups: dict[Part | None, list[Path]] = {}
    in_folders = len({file.parent for file in files}) > 1
    for file in files:
        part = part_of(file.name) or (part_of_folder(file.parent.name) if in_folders else None)
        groups.setdefault(part, []).append(file)
    if None in groups and len(groups) > 1:
        raise DataError(f"The name of {groups[None][0]} does not say if it is train, val or test.")
    return {
        part: Source(partial(_open_files, group, whole), group[0], part)
        for part, group in groups.items()
    }


def _open_folder(folder: Path) -> Samples:
    if not folder.exists():
        raise dead_link(folder)
    if _is_empty(folder):
        raise DataError(f"{folder} is empty. Fill it, or delete it if the data has no such part.")
    folders, files = list_folder(folder)
    if imagenet.is_flat_validation(folders, files):
        return Samples.of(imagenet.flat_validation(folder))
    if folders == [folder.name] and not only_images(files):  # as archives often unpack
        return _open_folder(folder / folder.name)
    if found := _data_files(folder):
        return _open_files(found, whole=True)
    if "dataset_info.json" in files:
        raise DataError(f"{folder} is Hugging Face's: open it with their `load_from_disk`.")
    return Samples.of(Folder.by_class(folder))


def _open_files(files: list[Path], whole: bool = False) -> Samples:
    """Index files of one kind. With `whole`, they are meant to be all of their series."""
    first, name = files[0], files[0].name.lower()
    if name.endswith(_SERIES_SUFFIXES):
        if whole and not (first.parent / shards.INDEX).exists():
            shards.require_all_shards(files)
        opener = shards.open_shards if name.endswith(shards.SUFFIXES) else parquet.open_parquet
        return opener(files)
    if any(first.stem in names for names in cifar.BATCHES.values()):
        return Samples.of(cifar.Cifar(files))
    if len(files) > 1:
        raise DataError(f"Both {first} and {files[1]} could be the data: give one of them.")
    if _is_table(first):
        return table.open_table(first)
    if name.endswith(ffcv_files.SUFFIXES) or ffcv_files.starts_as_ffcv(first):
        return ffcv_files.open_ffcv(first)
    if is_image(name):
        raise UnlabelledError(f"{first} is one image. Give a folder with a folder for each class.")
    raise DataError(
        f"{first} is not a table (.csv, .tsv), a shard (.tar), a parquet file or an FFCV file. "
        "Unpack an archive, and save a spreadsheet as CSV."
    )
