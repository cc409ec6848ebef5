"""Makes one video: from another, or from a still picture and a recording."""

import math
from argparse import Namespace
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import torch
from torch import Tensor
from tqdm import tqdm

from ..core.images import count_colours, from_float, to_float
from ..io.video_formats import UNSPECIFIED, Frame, Look
from ..io.video_reader import VideoReader
from ..io.video_writer import write_video
from ..transforms._foveate import Foveate
from ..transforms._transform import Transform
from . import gaze_tracks
from .viewer import Viewer, output_size

_SCANPATH_RATE = Fraction(30)
_LONGEST_SCANPATH = 24 * 3600  # seconds


@torch.inference_mode()
def transform_video(
    source: Path,
    target: Path,
    transform: Transform,
    seed: int,
    options: Namespace,
    fixations: Tensor | None,
) -> None:
    """Transform each frame at `fixations`, or else where the gaze was, or else where drawn."""
    planes = isinstance(transform, Foveate) and not options.mark  # which saves two conversions
    with closing(VideoReader(source, options.workers, planes)) as video:
        look = _resized(video.look, output_size(transform, video.look.size))
        view = Viewer(transform, [3, *video.look.size], seed, options.mark)
        track: Callable[[int, float], Tensor | None] = lambda *_: fixations  # noqa: E731
        if options.gaze is not None:
            gaze = gaze_tracks.read(options, video.look.size)
            track = gaze_tracks.line_up(options, gaze, video)

        def transformed() -> Iterator[Frame | av.Packet]:
            number = start = 0
            for item in video:
                if isinstance(item, Frame):
                    start = start if number else item.time
                    point = track(number, float((item.time - start) * look.tick))
                    image = item.image
                    seen = (
                        view(image, point)
                        if isinstance(image, Tensor)
                        else view.on_planes(image, point)
                    )
                    item, number = item._replace(image=seen), number + 1
                yield item

        expected = video.count or (video.seconds and round(video.seconds * look.rate))
        with closing(_with_progress(transformed(), expected)) as items:
            write_video(target, items, look, video.sound, options.workers)


def show_scanpath(
    image: Tensor, target: Path, transform: Transform, seed: int, options: Namespace
) -> None:
    """Follow the whole recording over `image`, in real time."""
    image, size = _opaque_rgb(image), (image.size(1), image.size(2))
    gaze = gaze_tracks.read(options, size)
    if gaze.duration > _LONGEST_SCANPATH:
        raise ValueError(
            f"the gaze lasts {gaze.duration:,.0f} s, over a day; see to --gaze-time-unit"
        )
    view = Viewer(transform, list(image.shape), seed, options.mark)
    count = math.floor(gaze.duration * _SCANPATH_RATE) + 1
    points = (gaze.at(float(number / _SCANPATH_RATE)) for number in range(count))
    frames = (Frame(view(image, point), number, 1) for number, point in enumerate(points))
    look = Look(output_size(transform, size), 1 / _SCANPATH_RATE, _SCANPATH_RATE)
    with closing(_with_progress(frames, count)) as items:
        write_video(target, items, look, threads=options.workers)


def _resized(look: Look, size: tuple[int, int]) -> Look:
    """Players guess an untagged video's colours from its size, so one that changes is tagged."""
    colours = look.colours
    if size != look.size and colours.matrix == UNSPECIFIED:
        colours = colours._replace(matrix=colours.matrix_at(look.size))
    return look._replace(size=size, colours=colours)


def _opaque_rgb(image: Tensor) -> Tensor:
    """uint8 RGB, on black."""
    values, colours = to_float(image), count_colours(image)
    values = values[:colours] * values[colours:].prod(0)
    return from_float(values, torch.uint8).expand(3, -1, -1).contiguous()


def _with_progress(
    items: Iterable[Frame | av.Packet], frames: float | None
) -> Generator[Frame | av.Packet, None, None]:
    with tqdm(total=frames, unit="frame") as progress:
        for item in items:
            yield item
            progress.update(isinstance(item, Frame))
