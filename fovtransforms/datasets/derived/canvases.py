"""A small task for active vision: one object somewhere on a cluttered canvas."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from ..loading.crops import resize
from ..samples import Samples


def write_canvases(
    objects: Samples,
    folder: str | Path,
    size: int = 64,
    sides: tuple[int, int] | None = None,
    scraps: int = 24,
    seed: int = 0,
) -> None:
    """Write a class folder with a canvas for each of `objects`, and their boxes beside them.

    A black square of `size` pixels is strewn with `scraps` pieces of the objects, each a tenth to a
    sixth of its side. The object goes on top, with a width and a height drawn from `sides`: by
    default 7/16 to 9/16 of `size`.

    Raises:
        ValueError: There are no objects, `sides` do not fit the canvas, or `scraps` is negative.
    """
    folder, sides = Path(folder).expanduser(), sides or (7 * size // 16, 9 * size // 16)
    if not 1 <= sides[0] <= sides[1] <= size:
        raise ValueError(f"sides must be (least, most), from 1 to the size {size}, not {sides}")
    if scraps < 0:
        raise ValueError(f"scraps must be at least 0, not {scraps}")
    if not len(objects):
        raise ValueError("There are no objects to put on canvases")
    random = np.random.default_rng(seed)
    images = [objects.store.pixels(id) for id in objects.ids.tolist()]
    stock = max(sides[0], size // 6)  # the side of what scraps are cut from
    pool = np.stack([resize(image, (stock, stock))[..., :3] for image in images])
    annotations = {}
    for number, (image, label) in enumerate(zip(images, objects.labels, strict=True)):
        canvas = np.zeros((size, size, 3), np.uint8)
        shapes = random.integers(size // 10, size // 6, (scraps, 2), endpoint=True)
        sources = random.integers(len(pool), size=scraps)
        cuts, places = (random.integers(room - shapes, endpoint=True) for room in (stock, size))
        for source, (h, w), (v, u), (y, x) in zip(sources, shapes, cuts, places, strict=True):
            canvas[y : y + h, x : x + w] = pool[source, v : v + h, u : u + w]

        height, width = random.integers(*sides, 2, endpoint=True).tolist()
        y, x = random.integers([size - height, size - width], endpoint=True).tolist()
        canvas[y : y + height, x : x + width] = resize(image, (height, width))[..., :3]
        name = f"{objects.classes[label]}/{number:06d}.png"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(canvas).save(folder / name, compress_level=0)
        annotations[name] = {"boxes": [[x, y, x + width, y + height]]}
    (folder / "annotations.json").write_text(json.dumps(annotations))
