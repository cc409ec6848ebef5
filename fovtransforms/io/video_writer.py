"""Writes a video through PyAV, with each frame at its own time."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import av
from av.codec.context import Flags
from av.video.reformatter import VideoReformatter
from torch import Tensor

from .._utils.atomic_files import replacing
from .video_formats import CONTAINER_OF_SUFFIX, FULL_RANGE, Frame, Look, Planes, check_frame_size
from .video_reader import EXACT, planes_of

# The quality is high, so that the encoder's artefacts do not pass for the transform's. Frames that
# are stored out of order would give MP4 wrong durations, where times are uneven.
H264 = "libx264", {"crf": "18", "preset": "veryfast", "bf": "0"}
VP9 = "libvpx-vp9", {"crf": "20", "b": "0", "cpu-used": "4", "row-mt": "1"}


def write_video(
    path: Path,
    items: Iterable[Frame | av.Packet],
    look: Look,
    sound: Sequence[av.AudioStream] = (),
    threads: int = 1,
) -> None:
    """Encode frames of `look`, and copy the packets of `sound`. The suffix sets the container.

    `path` is replaced only by a file that is whole.

    Raises:
        ValueError: If the container cannot hold the sound, or the frames are too large.
        OSError: If the file cannot be written, as on a full disk.
    """
    check_frame_size(*look.size[::-1])
    kind = CONTAINER_OF_SUFFIX[path.suffix.lower()]
    # MP4 would round the time of the first frame to a millisecond.
    options = {"movie_timescale": str(look.tick.denominator)} if kind in ("mp4", "mov") else {}
    with (
        replacing(path) as partial,
        av.open(f"file:{partial.absolute()}", "w", kind, container_options=options) as container,
    ):
        stream = _add_video(container, look, threads)
        copies = {source.index: _add_sound(container, source, path) for source in sound}
        convert = _Converter(look, stream.codec_context)
        for item in items:
            if isinstance(item, Frame):
                container.mux(stream.encode(convert(item)))
            else:
                assert item.stream is not None
                item.stream = copies[item.stream.index]
                container.mux(item)
        container.mux(stream.encode())


def _add_video(container: av.container.OutputContainer, look: Look, threads: int) -> av.VideoStream:
    codec, options = VP9 if container.format.name == "webm" else H264
    stream = container.add_stream(codec, look.rate.limit_denominator(1001), dict(options))
    assert isinstance(stream, av.VideoStream)
    context, (height, width) = stream.codec_context, look.size
    context.height, context.width = height, width
    context.pix_fmt = "yuv444p" if height % 2 or width % 2 else "yuv420p"
    stream.time_base = context.time_base = look.tick
    context.colorspace, context.color_range, context.color_primaries, context.color_trc = (
        look.colours
    )
    context.sample_aspect_ratio = look.pixel_shape
    context.thread_type, context.thread_count = "FRAME", threads
    context.flags |= Flags.frame_duration
    return stream


def _add_sound(
    container: av.container.OutputContainer, source: av.AudioStream, path: Path
) -> av.AudioStream:
    try:
        return container.add_stream_from_template(source)
    except ValueError:
        raise ValueError(f"a {path.suffix} file cannot hold its sound; write an .mkv") from None


class _Converter:
    """From our frames to the encoder's."""

    def __init__(self, look: Look, encoder: av.VideoCodecContext) -> None:
        self._look, self._encoder, self._scaler = look, encoder, VideoReformatter()
        self._rgb = av.VideoFrame(encoder.width, encoder.height, "gbrp")

    def __call__(self, frame: Frame) -> av.VideoFrame:
        if isinstance(frame.image, Planes):
            result = av.VideoFrame(self._encoder.width, self._encoder.height, "yuv420p")
            _fill(result, [*frame.image.luma, *frame.image.chroma])
        else:
            _fill(self._rgb, frame.image)
            result = self._scaler.reformat(
                self._rgb,
                format=self._encoder.pix_fmt,
                dst_colorspace=self._look.colours.scaler_matrix(self._look.size),
                interpolation=EXACT,
                src_color_range=FULL_RANGE,
                dst_color_range=self._look.colours.range,
                threads=self._encoder.thread_count,
            )
        result.pts, result.duration, result.time_base = frame.time, frame.duration, self._look.tick
        return result


def _fill(frame: av.VideoFrame, channels: Iterable[Tensor]) -> None:
    for plane, channel in zip(planes_of(frame), channels, strict=True):
        plane[:] = channel.numpy()
