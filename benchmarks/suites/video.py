"""The commands on a video along a recording, and reading long recordings."""

import itertools
import math
from argparse import Namespace
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from PIL import Image, ImageOps
from timing import Builder, Case, Race

from fovtransforms.eyetracking import read_gaze
from fovtransforms.io.images import list_images
from fovtransforms.io.video_formats import Frame, Look
from fovtransforms.io.video_writer import H264, write_video

from .command import run_command
from .inputs import photo_like, photographs

Size = tuple[int, int]

_COMMANDS = "foveate", "rblur", "rwarp", "cortical-warp"
_RATE = 30
_ID = "00000000-0000-0000-0000-000000000000"
_NEON = "section id,recording id,timestamp [ns],gaze x [px],gaze y [px],worn,fixation id,blink id"
# Each layout's file, header and row, and what it writes for a lost point
_RECORDINGS = {
    "time, x and y": ("plain.csv", "time_ms,x,y", "{0},{1},{2}", ""),
    "Pupil Neon": (
        "gaze.csv",
        f"{_NEON},azimuth [deg],elevation [deg]",
        f"{_ID},{_ID},176607{{0:07}}895270,{{1}},{{2}},1.0,7,,-1.246504,-2.128223",
        "",
    ),
    "EyeLink, two eyes": (
        "gaze.asc",
        "START\t0\nSAMPLES\tGAZE\tLEFT\tRIGHT",
        "{0}\t  {1}\t  {2}\t  288.0\t  {1}\t  {2}\t  305.0\t.....",
        ".",
    ),
}


def _write_recording(folder: Path, layout: str, count: int, side: int) -> Path:
    """At 1 kHz, with a saccade every quarter of a second and a blink every four."""
    name, header, row, lost = _RECORDINGS[layout]
    random = np.random.default_rng(0)
    points = random.uniform(0.1, 0.9, (16, 2)).repeat(250, 0) * side + random.random((4000, 2))
    cells = [(f"{x:.1f}", f"{y:.1f}") for x, y in points[:-150]] + [(lost, lost)] * 150
    with (folder / name).open("w") as file:
        print(header, file=file)
        file.writelines(row.format(ms, *cells[ms % 4000]) + "\n" for ms in range(count))
    return folder / name


def _slow_pan(options: Namespace, size: Size, count: int) -> Iterator[np.ndarray]:
    """A smooth texture that moves by whole pixels, which costs an encoder as little as can be."""
    height, width = size
    scene = np.array(photo_like(height + count, width + 3 * count, np.random.default_rng(0)))
    return (scene[n : n + height, 3 * n : 3 * n + width] for n in range(count))


def _turning_head(options: Namespace, size: Size, count: int) -> Iterator[np.ndarray]:
    """A wall of photographs, which rolls, nears and shifts as in a head-worn camera."""
    files = itertools.cycle(list_images(photographs(options, 50)))
    side = size[0] // 3

    def picture() -> np.ndarray:
        with Image.open(next(files)) as photograph:
            return np.asarray(ImageOps.fit(photograph.convert("RGB"), (side, side)))

    wall = np.vstack([np.hstack([picture() for _ in range(6)]) for _ in range(4)])
    for n in range(count):
        roll, zoom = 3 * math.sin(n / 17), 1 + 0.08 * math.sin(n / 23)
        move = cv2.getRotationMatrix2D((3 * side, 2 * side), roll, zoom)
        move[0, 2] += side / 4 * (math.sin(n / 13) - 1)
        move[1, 2] += side / 7 * (math.cos(n / 11) - 3)
        yield cv2.warpAffine(wall, move, size[::-1], borderMode=cv2.BORDER_REFLECT)


_SCENES = {"a turning head": _turning_head, "a slow pan": _slow_pan}


def _film(path: Path, views: Iterator[np.ndarray], size: Size) -> None:
    """With a camera's noise."""
    images = (torch.from_numpy(view).permute(2, 0, 1) for view in views)
    noisy = ((image + 2 * torch.randn(image.shape)).clamp(0, 255).byte() for image in images)
    frames = (Frame(image, number, 1) for number, image in enumerate(noisy))
    write_video(path, frames, Look(size, Fraction(1, _RATE), Fraction(_RATE)))


def _transcode(source: Path, target: Path, threads: int, through_rgb: bool = False) -> None:
    """With the command's encoder and settings."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        video, stream = reader.streams.video[0], writer.add_stream(H264[0], _RATE, dict(H264[1]))
        assert isinstance(stream, av.VideoStream)
        decoder, encoder = video.codec_context, stream.codec_context
        encoder.width, encoder.height = decoder.width, decoder.height
        encoder.thread_type = "FRAME"
        encoder.thread_count = decoder.thread_count = threads
        for frame in reader.decode(video):
            if through_rgb:
                frame = av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"))
            frame.pict_type = av.video.frame.PictureType.NONE
            writer.mux(stream.encode(frame))
        writer.mux(stream.encode())


def _videos(scene: str, commands: Sequence[str], options: Namespace) -> Race:
    size, count = ((108, 192), 5) if options.quick else ((1080, 1920), 60)
    clip, seen = options.scratch / "clip.mp4", options.scratch / "seen.mp4"
    _film(clip, _SCENES[scene](options, size, count), size)
    gaze = _write_recording(options.scratch, "time, x and y", 2100, size[0])
    flags = clip, "-o", seen, "--gaze", gaze, "--workers", options.threads
    floor = "decoding and encoding alone", partial(_transcode, clip, seen, options.threads)
    peers = {"PyAV through RGB, with no transform": partial(floor[1], through_rgb=True)}
    cases = [
        Case(name, partial(run_command, name, *flags), count, floor, peers) for name in commands
    ]
    detail = f"A frame of H.264 at {size[1]}×{size[0]}, along a recording."
    return Race(f"video of {scene}", detail, cases, steady=True)


def _recordings(options: Namespace) -> Race:
    count, cases = 10_000 if options.quick else 3_600_000, []
    for layout in _RECORDINGS:
        file = _write_recording(options.scratch, layout, count, 1000)
        cases.append(Case(layout, partial(read_gaze, file), 1, ("its bytes", file.read_bytes)))
    return Race("gaze", f"Reading {count:,} samples; an hour at 1 kHz is 3,600,000.", cases)


def races(options: Namespace) -> list[Builder]:
    return [
        partial(_videos, "a turning head", _COMMANDS, options),
        partial(_videos, "a slow pan", ["foveate"], options),
        partial(_recordings, options),
    ]
