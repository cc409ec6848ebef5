"""Writing corrupted copies of a data set, so that many evaluations can read them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..samples import Samples
from .copies import claim_folder, write_copies
from .corrupted import (
    CORRUPTIONS,
    MANIFEST,
    MANIFEST_VERSION,
    SEVERITIES,
    Generated,
    generated_file,
    generator_name,
    require_generated_from,
)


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
    """Write corrupted copies of some images, for `evaluate(..., corrupted=output)`.

    The pixels are those that `evaluate` would generate for a model of this `size` and `preset`.
    Files that exist are kept, so a second call resumes or adds to the first.

    Args:
        samples: The clean images.
        output: The folder, in which they go to `CORRUPTION/SEVERITY/CLASS/*.png`.
        corruptions: Some of `CORRUPTIONS`; by default all 19.
        severities: Some of 1 to 5; by default all.
        size: The side of the central crop that is corrupted, in pixels; at least 32.
        preset: How an image is resized before that crop, as in `datasets.make_loader`.
        seed: Fixes the draws.
        workers: Processes; by default one per core.

    Raises:
        ValueError: For a corruption, a severity or a size outside the above.
        DataError: If `output` holds anything but copies of the same data, made the same way.
    """
    output = Path(output).expanduser()
    stores = {}
    for corruption in corruptions:
        for severity in severities:
            store = Generated(samples.store, corruption, severity, size, preset, seed)
            stores[output / corruption / str(severity)] = store
    manifest = {
        "fovtransforms_format": MANIFEST_VERSION,
        "generator": generator_name(),
        "size": size,
        "preset": preset,
        "seed": seed,
    }
    claim_folder(output / MANIFEST, manifest)
    require_generated_from(samples, output, manifest)
    write_copies(samples, stores, partial(generated_file, samples.store), workers)
