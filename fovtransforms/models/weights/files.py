"""The one reader of weight files. It never runs their code."""

import io
import pickle
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from ..._utils.extras import require

_DTYPES = {
    "BFloat16Storage": torch.bfloat16,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "ShortStorage": torch.int16,
}
_SYSTEM_MODULES = "os", "posix", "nt", "sys", "subprocess"


def read_weights(path: str | Path, skip_objects: bool = False) -> Any:
    """Return the tensors and plain data in a `torch.save` or safetensors file, on the CPU.

    Training scripts pickle schedulers and settings beside the weights. With `skip_objects`, each
    of those is read as an empty placeholder.

    Raises:
        ValueError: If the file is damaged, or holds objects that are not to be skipped.
    """
    path = Path(path).expanduser()
    with path.open("rb") as file:
        if path.suffix == ".safetensors":
            return _read_safetensors(path)
        try:
            return _read_pickled(file, path.stat().st_size, skip_objects)
        except (torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except _SystemCall as error:
            raise ValueError(f"{path} cannot be read without running code: {error}") from None
        except Exception as error:  # A damaged pickle can raise anything.
            if "TorchScript" in str(error):
                raise ValueError(
                    f"{path} is a TorchScript program. If you trust it, open it with torch.jit.load"
                ) from None
            wanted = (
                "a file of weights from torch.save"
                if skip_objects
                else "a fovtransforms checkpoint: those hold no more than tensors and data"
            )
            raise ValueError(f"{path} is damaged, or is not {wanted}") from error


def _read_pickled(file: IO[bytes], size: int, skip_objects: bool) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol|.*TorchScript archive")
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        if not skip_objects:
            raise
    return _read_skipping(file, size)


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    failure = require("safetensors", "export").SafetensorError
    try:
        return require("safetensors.torch", "export").load_file(path)
    except failure as error:
        raise ValueError(f"{path} is damaged: {error}") from None


class _SystemCall(Exception):
    """No training script stores one, so the file's owner should hear of it."""


class _Placeholder(dict):
    """Stands in for any class, function or object in a file. It keeps only a dict's items."""

    def __init__(self, *arguments: Any, **options: Any) -> None: ...
    def __setstate__(self, state: Any) -> None: ...
    def append(self, item: Any) -> None: ...
    def extend(self, items: Any) -> None: ...
    def add(self, item: Any) -> None: ...

    def __call__(self, *arguments: Any) -> "_Placeholder":
        return _Placeholder()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


# Python's own unpickler: one wrong index in a file makes the compiled one fill gigabytes.
class _InertUnpickler(pickle._Unpickler):
    """Imports nothing that a file names. Its tensors are views of `storages`, yet to be filled."""

    def __init__(self, file: IO[bytes], most_bytes: int) -> None:
        super().__init__(file, encoding="latin1")  # for what Python 2 wrote
        self.storages: dict[str, Tensor] = {}
        self.bytes_left = most_bytes

    def find_class(self, module: str, name: str) -> Any:
        if module in _SYSTEM_MODULES:
            raise _SystemCall(f"it calls {module}.{name}")
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in _DTYPES:
            return _DTYPES[name]
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _view(*arguments)  # a new function, which a file may alter
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if name == "getattr":  # which finds a nested class
            return lambda *_: _Placeholder
        return _Placeholder

    def persistent_load(self, reference: Any) -> Any:
        if reference[0] != "storage" or not isinstance(reference[1], torch.dtype):
            return _Placeholder
        _, dtype, key, _, count, *_ = reference
        if key not in self.storages:
            self.bytes_left -= count * dtype.itemsize
            if self.bytes_left < 0:
                raise EOFError("Its tensors are larger than the file")
            self.storages[key] = torch.zeros(count, dtype=dtype)
        return self.storages[key]


def _view(storage: Any, offset: int, shape: Any, strides: Any, *_: Any) -> Any:
    return storage.as_strided(shape, strides, offset) if type(storage) is Tensor else _Placeholder()


def _read_skipping(file: IO[bytes], size: int) -> Any:
    """Read what torch's safe reader refuses: unknown objects, and the cycles among them."""
    is_zip = zipfile.is_zipfile(file)
    file.seek(0)
    if is_zip:
        archive = zipfile.ZipFile(file)
        folder = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{folder}/data.pkl") as entry:
            unpickler = _InertUnpickler(io.BytesIO(entry.read(size)), size)
        contents = unpickler.load()
        for key, storage in unpickler.storages.items():
            with archive.open(f"{folder}/data/{key}") as entry:
                _fill(storage, entry)
        return contents

    # Before torch 1.6: three headers, the contents, the storages' keys, and then each storage.
    for _ in range(3):
        _InertUnpickler(file, 0).load()
    unpickler = _InertUnpickler(file, size)
    contents = unpickler.load()
    for key in _InertUnpickler(file, 0).load():
        file.read(8)  # its length
        _fill(unpickler.storages[key], file)
    return contents


def _fill(storage: Tensor, source: Any) -> None:
    if storage.numel() and source.readinto(storage.view(torch.uint8).numpy()) != storage.nbytes:
        raise EOFError("A tensor is cut short")
