"""The commands on a video along a recording, and reading long recordings."""

from argparse import Namespace
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch
from timing import Builder, Case, Race

from fovtransforms.eyetracking import read_gaze
from fovtransforms.io.video_formats import Frame, Look
from fovtransforms.io.video_writer import H264, write_video

from .command import run_command
from .inputs import photo_like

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


def _write_scene(path: Path, height: int, width: int, count: int) -> None:
    """A slow pan, with a camera's noise."""
    scene = np.array(photo_like(height + count, width + 3 * count, np.random.default_rng(0)))
    pixels = torch.from_numpy(scene).permute(2, 0, 1)

    def frame(number: int) -> Frame:
        view = pixels[:, number : number + height, 3 * number : 3 * number + width]
        return Frame((view + 2 * torch.randn(view.shape)).clamp(0, 255).byte(), number, 1)

    look = Look((height, width), Fraction(1, _RATE), Fraction(_RATE))
    write_video(path, map(frame, range(count)), look)


def _transcode(source: Path, target: Path, threads: int, through_rgb: bool = False) -> None:
    """With the command's encoder and settings."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        video, stream = reader.streams.video[0], writer.add_stream(H264[0], _RATE, dict(H264[1]))
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = video.width, video.height
        stream.thread_type = "FRAME"
        stream.thread_count = video.thread_count = threads
        for frame in reader.decode(video):
            if through_rgb:
                frame = av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"))
            frame.pict_type = av.video.frame.PictureType.NONE
            writer.mux(stream.encode(frame))
        writer.mux(stream.encode())


def _videos(options: Namespace) -> Race:
    (height, width), count = ((108, 192), 5) if options.quick else ((1080, 1920), 45)
    scene, seen = options.scratch / "scene.mp4", options.scratch / "seen.mp4"
    _write_scene(scene, height, width, count)
    gaze = _write_recording(options.scratch, "time, x and y", 2000, height)
    flags = scene, "-o", seen, "--gaze", gaze, "--workers", options.threads
    floor = "decoding and encoding alone", partial(_transcode, scene, seen, options.threads)
    peers = {"PyAV through RGB, with no transform": partial(floor[1], through_rgb=True)}
    cases = [
        Case(name, partial(run_command, name, *flags), count, floor, peers) for name in _COMMANDS
    ]
    return Race(
        "video", f"A frame of H.264 at {width}×{height}, along a recording.", cases, steady=True
    )


def _recordings(options: Namespace) -> Race:
    count, cases = 10_000 if options.quick else 3_600_000, []
    for layout in _RECORDINGS:
        file = _write_recording(options.scratch, layout, count, 1000)
        cases.append(Case(layout, partial(read_gaze, file), 1, ("its bytes", file.read_bytes)))
    return Race("gaze", f"Reading {count:,} samples; an hour at 1 kHz is 3,600,000.", cases)


def races(options: Namespace) -> list[Builder]:
    return [partial(_videos, options), partial(_recordings, options)]
