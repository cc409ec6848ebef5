"""Writes and reads small videos with PyAV alone."""

from fractions import Fraction

import av
import numpy as np

TICK = Fraction(1, 90_000)


def uneven_times(count, start=0):
    steps = np.random.default_rng(0).integers(1500, 7500, count - 1)
    return (start + np.r_[0, steps.cumsum()]).tolist()


def write_clip(
    path,
    frames,
    times,
    *,
    codec="libx264",
    sound="aac",
    turn=None,
    matrix=None,
    full=False,
    x264=(("crf", "10"),),
    **options,
):
    """`turn` is degrees anticlockwise and whether to mirror. `matrix` is the colour tag."""
    with av.open(str(path), "w", container_options=options) as container:
        video = container.add_stream(codec, 30, dict(x264) if codec == "libx264" else {})
        context = video.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = {"mjpeg": "yuvj420p", "png": "rgb24"}.get(codec, "yuv420p")
        if context.height % 2:
            context.pix_fmt = "yuv444p"
        tick = Fraction(1, 30) if path.suffix == ".avi" else TICK
        video.time_base = context.time_base = tick
        context.color_range = 2 if full or codec in ("mjpeg", "png") else 1
        if matrix:
            context.colorspace = context.color_primaries = context.color_trc = matrix
        if turn:
            video.set_display_rotation(*turn)
        audio = container.add_stream(sound, 16_000, layout="mono") if sound else None
        for pixels, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels).reformat(
                format=context.pix_fmt, dst_colorspace=matrix, dst_color_range=context.color_range
            )
            frame.pts, frame.time_base = time, tick
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            tone = np.sin(np.arange(int(times[-1] * tick * 16_000), dtype=np.float32) / 5) / 2
            frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
            frame.sample_rate, frame.pts = 16_000, 0
            container.mux([*audio.encode(frame), *audio.encode()])
    return path


def read_frames(path):
    """Each frame's exact time, and its RGB pixels by its own tags."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        assert not any(frame.rotation for frame in frames) or path.stem != "seen"
        pixels = [frame.to_ndarray(format="rgb24") for frame in frames]
        return [frame.pts * frame.time_base for frame in frames], np.array(pixels, float)


def read_sound(path):
    with av.open(str(path)) as container:
        packets = container.demux(audio=0)
        return [(p.pts * p.time_base, bytes(p)) for p in packets if p.size]
