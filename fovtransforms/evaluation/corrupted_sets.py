"""Writing corrupted copies of a data set, so that many evaluations can read them."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from ..datasets import PRESETS, DataError, Samples
from ..datasets.folders import list_folder
from ..datasets.workers import available_cores
from ..models.checkpoints import write_atomically
from .corruptions import (
    CORRUPTIONS,
    MANIFEST,
    MANIFEST_VERSION,
    SEVERITIES,
    Generated,
    generated_file,
    generator_name,
    read_manifest,
)
from .identity import data_digest
from .protocol import Protocol


@dataclass(frozen=True)
class _Writer(Dataset):
    """Item i writes the copies of sample i that are missing, and is the error if that fails."""

    samples: Samples
    stores: list[Generated]
    output: Path

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, position: int) -> list[Exception]:
        try:
            self._write(int(self.samples.ids[position]))
        except (DataError, OSError) as error:  # Raised here, it would gain a worker's traceback.
            return [error]
        return []

    def _write(self, id: int) -> None:
        name = generated_file(self.samples.store, id)
        for store in self.stores:
            file = self.output / store.corruption / str(store.severity) / name
            if not file.exists():
                encoded = io.BytesIO()
                Image.fromarray(store.pixels(id)).save(encoded, "PNG", compress_level=1)
                file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(file, encoded.getvalue())


def write_corrupted(
    samples: Samples,
    output: str | Path,
    corruptions: Sequence[str] = CORRUPTIONS,
    severities: Sequence[int] = SEVERITIES,
    *,
    size: int = 224,
    preset: str = "short-side",
    seed: int = 0,
    workers: int | None = None,
) -> None:
    """Write `output/CORRUPTION/SEVERITY/CLASS/*.png`, for `evaluate(..., corrupted=output)`.

    The pixels are those that `evaluate` would generate for a model of this `size` and `preset`.
    Files that exist are kept, so a second call resumes or adds to the first.

    Raises:
        DataError: If `output` holds anything but copies of the same data, made the same way.
    """
    output = Path(output).expanduser()
    if preset not in PRESETS:
        raise ValueError(f"preset must be one of {PRESETS}, not {preset!r}")
    stores = []
    for corruption in corruptions:
        for severity in severities:
            Protocol(corruption=corruption, severity=severity)  # refuses bad values now
            stores.append(Generated(samples.store, corruption, severity, size, preset, seed))
    manifest = {
        "fovtransforms_format": MANIFEST_VERSION,
        "generator": generator_name(),
        "data_digest": data_digest(Samples.of(samples.store)),
        "size": size,
        "preset": preset,
        "seed": seed,
    }
    output.mkdir(parents=True, exist_ok=True)
    if (stored := read_manifest(output)) is None:
        if any(list_folder(output)):
            raise DataError(f"{output} is not empty, and holds no {MANIFEST}")
        write_atomically(output / MANIFEST, json.dumps(manifest, indent=2).encode())
    elif changed := [name for name in manifest if stored.get(name) != manifest[name]]:
        raise DataError(f"{output} was made with another {changed[0]}: {stored.get(changed[0])}")

    workers = available_cores() if workers is None else workers
    images = DataLoader(_Writer(samples, stores, output), batch_size=None, num_workers=workers)
    for errors in tqdm(images, unit="image"):
        if errors:
            raise errors[0]
