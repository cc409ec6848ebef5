"""Runs a transform over the files that the command line names."""

import math
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from .._utils.extras import require
from ..io.encoding import encode, write_encoded
from ..io.images import read_picture
from ..io.picture import MAX_PIXELS, Picture
from ..io.video_formats import is_video
from ..transforms._fixating import FixatingTransform
from ..transforms._foveate import Foveate
from ..transforms._transform import Transform
from . import file_plan, file_workers, gaze_tracks
from .file_plan import FilePair
from .file_workers import Hold, Stages
from .viewer import Viewer, output_size

_SEED_STRIDE = 0x9E3779B9  # odd, and so large that nearby seeds share no draws
_FIXATION_RADIUS = 0.02  # of the diagonal, which is about a degree on a monitor


def transform_files(
    options: Namespace, transform: Transform, also_read: Sequence[Path | None] = ()
) -> int:
    """Do every file that can be done, name the others on stderr, and return the exit status.

    Raises:
        ValueError: If the options do not fit the files. Nothing is written then.
    """
    jobs = file_plan.plan(options.inputs, options.output)
    others = [*also_read, options.gaze, options.frame_times]
    file_plan.refuse_overwrites(jobs, [path for path in others if path])
    _refuse_misfits(jobs, transform, options)
    has_video = any(is_video(job.target) for job in jobs)
    if has_video:
        require("av", "video")
    file_plan.mark_if_inside_an_input(options.inputs, options.output)
    workers = 1 if has_video else options.workers  # A video's codecs have the threads.
    failures = file_workers.run(_Jobs(jobs, transform, options), len(jobs), workers, MAX_PIXELS)
    if failures and len(jobs) > 1:
        print(f"fovtransforms: {failures} of {len(jobs)} files failed", file=sys.stderr)
    return 1 if failures else 0


def _refuse_misfits(jobs: list[FilePair], transform: Transform, options: Namespace) -> None:
    gaze_tracks.refuse_idle_options(options)
    merges, fixations = isinstance(transform, Foveate), options.fixations or []
    if len(fixations) > 1 and (not merges or any(isinstance(at, str) for at in fixations)):
        raise ValueError("only foveate merges several fixations, each given as X,Y")
    if options.gaze is not None and len(jobs) > 1:
        raise ValueError(f"--gaze goes with one image or video, got {len(jobs)}")
    for source, target, _ in jobs:
        if is_video(source):
            if not isinstance(transform, FixatingTransform):
                raise ValueError(f"{source} is a video, which this command does not take")
            if not is_video(target):
                raise ValueError(f"{source} is a video, so name one as the output, such as an .mp4")
        elif options.gaze is None:
            if is_video(target):
                raise ValueError(f"a video of the picture {source} needs --gaze")
        elif not is_video(target) and not merges:
            raise ValueError("only foveate merges fixations; for the scanpath, write an .mp4")
        elif options.gaze_offset is not None or options.frame_times is not None:
            raise ValueError("--gaze-offset and --frame-times are for a video, not a picture")


class _Jobs:
    """Starts a job, given its number. A file's draws depend only on that and the seed."""

    def __init__(self, jobs: list[FilePair], transform: Transform, options: Namespace) -> None:
        self.jobs, self.transform, self.options = jobs, transform, options
        self.to_merge = (
            torch.tensor(options.fixations) if len(options.fixations or []) > 1 else None
        )

    def __call__(self, number: int, hold: Hold) -> Stages:
        job = self.jobs[number]
        seed = (self.options.seed + number * _SEED_STRIDE) % 2**64
        if is_video(job.source):
            from .video_jobs import transform_video  # which needs the extra

            with _writing(job):
                transform_video(*job[:2], self.transform, seed, self.options, self.to_merge)
            return
        with self._reading(job.source, hold) as picture:
            yield
            with _writing(job):
                if is_video(job.target):
                    from .video_jobs import show_scanpath

                    show_scanpath(picture.tensor(), job.target, self.transform, seed, self.options)
                    return
                result = picture.showing(self._transform(picture.tensor(), seed))
                yield
                data = encode(result._replace(format=job.format or picture.format))
                yield
                write_encoded(job.target, data)

    @contextmanager
    def _reading(self, path: Path, hold: Hold) -> Iterator[Picture]:
        """The picture, once there is room in memory for it and its result."""
        with ExitStack() as held:

            @cache
            def admit(width: int, height: int) -> None:
                result = math.prod(output_size(self.transform, (height, width)))
                held.enter_context(hold(max(width * height, result)))

            yield read_picture(path, admit=admit)

    def _transform(self, image: Tensor, seed: int) -> Tensor:
        fixations, size = self.to_merge, (image.size(1), image.size(2))
        if self.options.gaze is not None:
            gaze = gaze_tracks.read(self.options, size)
            fixations = gaze.fixations(_FIXATION_RADIUS * math.hypot(*size))
            if not len(fixations):
                raise ValueError(f"{self.options.gaze} has no fixation: the gaze never rests")
        with torch.inference_mode():  # which skips the operators' autograd wrappers
            view = Viewer(self.transform, list(image.shape), seed, self.options.mark)
            return view(image, fixations)


@contextmanager
def _writing(job: FilePair) -> Iterator[None]:
    """Make the job's folder, and name its file in any error."""
    try:
        if not job.target.parent.is_dir():
            job.target.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ValueError(f"cannot write {job.target}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"{job.source}: {error}") from error
