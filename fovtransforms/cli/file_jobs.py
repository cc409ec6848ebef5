"""Transforms one file."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
from torch import Tensor

from ..io.encoding import write_picture
from ..io.images import read_picture
from ..io.picture import MAX_PIXELS, check_size
from ..transforms._geometric import GeometricTransform
from ..transforms._transform import Transform
from .file_plan import FilePair
from .file_workers import Room

_SEED_STRIDE = 0x9E3779B9  # odd, and so large that nearby seeds share no draws
_DRAWING = threading.Lock()  # Transforms draw from torch's one generator.


class FileJobs:
    """Does a job, given its number. A file's draws depend only on that and `seed`."""

    def __init__(self, jobs: list[FilePair], transform: Transform, seed: int) -> None:
        self.jobs, self.transform, self.seed = jobs, transform, seed
        self.room = Room(MAX_PIXELS)

    def __call__(self, number: int) -> None:
        job = self.jobs[number]
        with ExitStack() as done:

            @cache
            def admit(width: int, height: int) -> None:
                done.enter_context(self.room.holding(self._pixels_needed(width, height)))

            picture = read_picture(job.source, admit=admit)
            with _naming(job):
                image = picture.tensor()
                result = picture.showing(self.transform.run(image, self._draw(image, number)))
                job.target.parent.mkdir(parents=True, exist_ok=True)
                write_picture(job.target, result._replace(format=job.format or picture.format))

    def _draw(self, image: Tensor, number: int) -> dict[str, Tensor]:
        with _DRAWING:
            torch.default_generator.manual_seed((self.seed + number * _SEED_STRIDE) % 2**64)
            return self.transform.draw(list(image.shape), image.device)

    def _pixels_needed(self, width: int, height: int) -> int:
        if not isinstance(self.transform, GeometricTransform):
            return width * height
        new_height, new_width = self.transform.output_size((height, width))
        check_size(new_width, new_height, "its result would be ")
        return max(width * height, new_width * new_height)


@contextmanager
def _naming(job: FilePair) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"cannot write {job.target}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"{job.source}: {error}") from error
