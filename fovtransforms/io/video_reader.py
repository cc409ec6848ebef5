"""Reads a local video, frame by frame, through PyAV."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
import torch
from av.video.reformatter import Interpolation, VideoReformatter
from torch import Tensor

from .video_formats import (
    FULL_RANGE,
    LIMITED_RANGE,
    MAX_FRAME_PIXELS,
    Colours,
    Frame,
    Look,
    Planes,
    check_frame_size,
)

#: The scaler's other ways, to packed RGB or without this rounding, darken by over a level.
EXACT = Interpolation.AREA | Interpolation.ACCURATE_RND
_DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS)}
_OPTIONS = {
    **_DECODER_OPTIONS,
    # Only containers that hold their own data. Playlists would open other files, or the network.
    "format_whitelist": "mov,matroska,avi,asf,flv,ogg,mpeg,mpegts",
    "protocol_whitelist": "file",
}
_HALVED_CHROMA = "yuv420p", "yuvj420p"
_SLACK = 0.1  # seconds by which a whole file may end before the time in its header


class VideoReader:
    """The first video stream of a file, and its sound.

    Frames come as RGB or, with `planes` and where the file holds them so, as `Planes`.

    Attributes:
        look: The size and colours of the frames, and the unit of their times.
        count: The number of frames, if the file says.
        seconds: Its length, if the file says.
        sound: Its audio streams, less any that FFmpeg does not know, which draw a warning.

    Raises:
        ValueError: Here or while iterating, if the file is no video, is cut or damaged, or has
            frames over `MAX_FRAME_PIXELS`.
    """

    def __init__(self, path: Path, threads: int, planes: bool = False) -> None:
        self._path, self._threads, self._container = path, threads, _open(path)
        with ExitStack() as on_failure, _as_damage():
            on_failure.callback(self.close)
            self._stream = stream = _video_stream(self._container)
            stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", threads
            index = stream.index_entries
            if len(index) and index[-1].pos + index[-1].size > path.stat().st_size:
                raise ValueError("it is cut: its index points past its end")
            tracks = self._container.streams.audio
            self.sound = [track for track in tracks if track.codec_context is not None]
            self.count = stream.frames or None
            self.seconds = self._container.duration and self._container.duration / av.time_base
            rate = _fraction(stream.average_rate or stream.guessed_rate, Fraction(30))
            self._tick = _fraction(stream.time_base, 1 / rate)
            # AVI stores only times of decoding, from which FFmpeg guesses the others out of order.
            self._is_avi = self._container.format.name == "avi"
            first, self._items = _peek_at_frame(self._decode())
            on_failure.pop_all()
        self._stored_size, self._turn = (first.height, first.width), _turn_of(first)
        is_halved = first.format.name in _HALVED_CHROMA and first.height % 2 == first.width % 2 == 0
        self._planar_format = first.format.name if planes and is_halved else None
        size, shape = self._stored_size, _fraction(stream.sample_aspect_ratio, Fraction(1))
        if self._turn[0]:
            size, shape = size[::-1], 1 / shape
        self.look = Look(size, self._tick, rate, _colours_of(first), shape)
        if len(self.sound) < len(tracks):  # such as a phone's spatial sound, beside its stereo
            warnings.warn(
                f"{path} has a sound track of an unknown kind, which is left out", stacklevel=2
            )

    def count_frames(self) -> int:
        """The frames that will be shown, from a pass that decodes none. Headers may be wrong."""
        with _open(self._path) as container, _as_damage():
            packets = container.demux(_video_stream(container))
            return sum(packet.size > 0 and not packet.is_discard for packet in packets)

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame | av.Packet]:
        """The frames and the packets of sound, in the file's order. There is one pass."""
        scaler, previous = VideoReformatter(), None
        usual = max(round(1 / (self.look.rate * self.look.tick)), 1)
        with _as_damage():
            for item in self._items:
                if isinstance(item, av.VideoFrame):
                    time = _time_of(item, previous, self._is_avi)
                    previous = Frame(self._image(item, scaler), time, item.duration or usual)
                    yield previous
                else:
                    yield item

    def _decode(self) -> Iterator[av.VideoFrame | av.Packet]:
        end = longest = 0.0
        for packet in self._container.demux():
            if packet.is_corrupt:
                raise ValueError(f"it is cut or damaged, after {end:.2f} s")
            if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                reached = float((time + (packet.duration or 0)) * packet.time_base)
                end, longest = max(end, reached), max(longest, min(reached - end, 1.0))
            if packet.stream in self.sound and packet.size:
                yield packet
            for frame in self._stream.decode(packet) if packet.stream is self._stream else ():
                if frame.is_corrupt:
                    raise ValueError(f"it is damaged, at {frame.time or end:.2f} s")
                yield frame
        if end < (promised := self._promised_end()) - _SLACK - longest:
            raise ValueError(f"it is cut: it ends after {end:.2f} of its {promised:.2f} s")

    def _promised_end(self) -> float:
        if self._is_avi:  # FFmpeg scales its length to what is left.
            return float(self._stream.frames * self._tick)
        return (self.seconds or 0) + min(self._container.start_time or 0, 0) / av.time_base

    def _image(self, frame: av.VideoFrame, scaler: VideoReformatter) -> Tensor | Planes:
        height, width = self._stored_size  # A stream may change its size or format as it goes.
        if self._planar_format is not None:
            planes = planes_of(scaler.reformat(frame, width, height, self._planar_format))
            return Planes(self._upright(planes[:1]), self._upright(planes[1:]))
        matrix = self.look.colours.scaler_matrix(self._stored_size)
        rgb = scaler.reformat(
            frame, width, height, "gbrp", matrix, interpolation=EXACT, threads=self._threads
        )
        return self._upright(planes_of(rgb))

    def _upright(self, planes: list[np.ndarray]) -> Tensor:
        transpose, down, across = self._turn
        turned = [(plane.T if transpose else plane)[::down, ::across] for plane in planes]
        image = np.empty((len(turned), *turned[0].shape), np.uint8)
        return torch.from_numpy(np.stack(turned, out=image))


def planes_of(frame: av.VideoFrame) -> list[np.ndarray]:
    """Views of an 8-bit planar frame: luma and chroma, or red, green and blue."""
    views = [
        np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]
    return [views[2], views[0], views[1]] if frame.format.name == "gbrp" else views


def _fraction(ratio: av.AVRational | None, default: Fraction) -> Fraction:
    """FFmpeg's own ratios round whatever outgrows 32 bits."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else default


def _peek_at_frame(
    items: Iterator[av.VideoFrame | av.Packet],
) -> tuple[av.VideoFrame, Iterator[av.VideoFrame | av.Packet]]:
    """The first frame, and the items from their start."""
    seen = []
    for item in items:
        seen.append(item)
        if isinstance(item, av.VideoFrame):
            return item, chain(seen, items)
    raise ValueError("it has no frames")


def _open(path: Path) -> av.container.InputContainer:
    try:
        return av.open(f"file:{path.absolute()}", options=_OPTIONS)
    except av.FFmpegError as error:
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
            raise ValueError(error.strerror) from None
        raise ValueError(
            "it is cut, or is not a video in a known format; playlists are not opened"
        ) from None


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise ValueError(
            f"it is damaged, or has frames of over {MAX_FRAME_PIXELS:,} pixels: {error.strerror}"
        ) from None


def _video_stream(container: av.container.InputContainer) -> av.VideoStream:
    cover = av.stream.Disposition.attached_pic
    stream = next((s for s in container.streams.video if not s.disposition & cover), None)
    if stream is None or stream.codec_context is None:
        raise ValueError("it has no video that can be decoded")
    check_frame_size(stream.codec_context.width, stream.codec_context.height)
    stream.codec_context.options = dict(_DECODER_OPTIONS)
    return stream


def _turn_of(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Whether to transpose the frame, and then the steps to take down and across it."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
    transpose = abs(b) > abs(a)
    down, across = (b, c) if transpose else (d, a)
    return transpose, -1 if down < 0 else 1, -1 if across < 0 else 1


def _colours_of(frame: av.VideoFrame) -> Colours:
    if frame.format.is_rgb or frame.format.has_palette:
        return Colours()
    is_full = frame.color_range == FULL_RANGE or frame.format.name.startswith("yuvj")
    range_ = FULL_RANGE if is_full else LIMITED_RANGE
    return Colours(frame.colorspace, range_, frame.color_primaries, frame.color_trc)


def _time_of(frame: av.VideoFrame, previous: Frame | None, by_decoding: bool) -> int:
    """The frame's own time, unless it has none or that is no later than the last."""
    time = frame.dts if by_decoding or frame.pts is None else frame.pts
    if previous is None:
        return time or 0
    return previous.time + previous.duration if time is None else max(time, previous.time + 1)
