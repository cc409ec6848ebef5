"""Videos through the commands, alone and along a recording."""

import sys
from fractions import Fraction

import av
import numpy as np
import PIL.Image
import pytest
from support.clips import TICK, read_frames, read_sound, uneven_times, write_clip

from fovtransforms import demo
from fovtransforms import functional as F
from fovtransforms.cli import main, viewer
from fovtransforms.io import video_formats, video_reader
from fovtransforms.io.video_writer import H264

PHOTO = np.asarray(demo.photograph().resize((96, 64)))
CHECKS = np.uint8((np.indices((64, 96, 3))[:2] // 2).sum(0) % 2 * 160 + 48)
NO_BLUR = "rblur", "--beta", "0", "--keep-colour"
TIMES = uneven_times(12)
CORNERS = [(12, 12), (52, 84), (12, 84), (52, 12)]  # of the upright 64×96 picture


def run(*arguments):
    return main([str(argument) for argument in arguments])


def names_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def sharpest(frame, points):
    contrasts = [frame[y - 4 : y + 4, x - 4 : x + 4].std() for x, y in points]
    return points[np.argmax(contrasts)]


def write_gaze(path, header, time_of, times=TIMES):
    """At 200 Hz, on the next corner for each frame."""
    middles = (np.array(times[1:]) + times[:-1]) / 2 * float(TICK)
    rows = [
        "{},{},{}".format(time_of(time), *CORNERS[np.searchsorted(middles, time) % 4])
        for time in np.arange(0, float(times[-1] * TICK) + 0.005, 0.005)
    ]
    path.write_text("\n".join([header, *rows, ""]))
    return path


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "scene.mp4", [CHECKS] * 12, TIMES, turn=(90,))


@pytest.mark.parametrize("start", [0, 123_457])
@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_times_and_sound_survive(tmp_path, suffix, start):
    source = write_clip(tmp_path / f"scene.{suffix}", [PHOTO] * 12, uneven_times(12, start))
    seen = tmp_path / f"seen.{suffix}"
    assert run("rblur", source, "-o", seen) == 0
    assert read_frames(seen)[0] == read_frames(source)[0]
    assert len(read_frames(seen)[0]) == 12
    assert read_sound(seen) == read_sound(source)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_come_out_upright(tmp_path, degrees, mirrored):
    source = write_clip(tmp_path / "scene.mp4", [PHOTO] * 2, TIMES[:2], turn=(degrees, mirrored))
    seen = tmp_path / "seen.mp4"
    assert run(*NO_BLUR, source, "-o", seen) == 0
    expected = np.rot90(read_frames(source)[1][0], degrees // 90)[:, :: -1 if mirrored else 1]
    alone = write_clip(tmp_path / "alone.mp4", [np.uint8(expected)] * 2, TIMES[:2], x264=H264[1])
    ours, codecs = (np.abs(read_frames(path)[1][0] - expected).mean() for path in (seen, alone))
    assert ours < 1.1 * codecs


@pytest.mark.parametrize("command", [NO_BLUR, ("foveate",), ("glimpse", "--size", "31x33")])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("untagged.mp4", {}),
        ("bt709.mp4", {"matrix": 1}),
        ("bt601.mp4", {"matrix": 5}),
        ("bt2020.mp4", {"matrix": 9}),
        ("full.mp4", {"matrix": 1, "full": True}),
        ("pupil.mp4", {"codec": "mjpeg"}),
        ("rgb.mov", {"codec": "png"}),
    ],
)
def test_colours_survive(tmp_path, name, options, command):
    colours = (200, 40, 40), (30, 180, 60), (128, 128, 128)
    frames = [np.full((48, 48, 3), colour, np.uint8) for colour in colours]
    source = write_clip(tmp_path / name, frames, TIMES[:3], sound=None, **options)
    seen = tmp_path / "seen.mp4"
    assert run(*command, source, "-o", seen) == 0
    before, after = (read_frames(path)[1].mean((1, 2)) for path in (source, seen))
    assert np.abs(after - before).max() <= 3
    assert np.abs(after - colours).max() <= 4
    if "matrix" in options:
        with av.open(str(seen)) as container:
            frame = next(container.decode(video=0))
        assert frame.colorspace == frame.color_primaries == frame.color_trc == options["matrix"]


@pytest.mark.parametrize(
    "words",
    ["", "--pixels-per-degree 2 --scotoma 6", "--field-of-view 90 --tunnel 9 --fixation 60,40"],
)
def test_foveating_the_codecs_planes_equals_foveating_rgb(tmp_path, monkeypatch, words):
    monkeypatch.setitem(H264[1], "crf", "1")
    squares = (
        np.random.default_rng(0).integers(30, 226, (4, 6, 3), np.uint8).repeat(16, 0).repeat(16, 1)
    )
    source = write_clip(tmp_path / "scene.mp4", [squares] * 2, TIMES[:2], turn=(90, True))
    command = "foveate", source, "--fixation", "20,30", *words.split(), "-o"
    assert run(*command, tmp_path / "planes.mp4") == 0
    monkeypatch.setattr(video_reader, "_HALVED_CHROMA", ())
    assert run(*command, tmp_path / "rgb.mp4") == 0
    planes, rgb = (read_frames(tmp_path / name)[1] for name in ("planes.mp4", "rgb.mp4"))
    assert 0 < np.abs(planes - rgb).mean() < 3  # They resample the chroma's edges differently.
    assert np.abs((planes - rgb).mean((0, 1, 2))).max() < 0.5


def test_a_tag_need_not_be_utf_8(clip, tmp_path):
    head, _, tail = clip.read_bytes().partition(b"VideoHandler")
    assert tail
    clip.write_bytes(head + "VidéoHandler".encode("latin-1") + tail)
    assert run("rwarp", clip, "-o", tmp_path / "seen.mp4") == 0
    assert len(read_frames(tmp_path / "seen.mp4")[0]) == 12


def test_other_containers(tmp_path, capsys):
    source = write_clip(
        tmp_path / "a.avi", [PHOTO] * 5, [0, 1, 2, 5, 6], codec="mpeg4", sound="mp2"
    )
    silent = write_clip(tmp_path / "b.mp4", [PHOTO] * 5, TIMES[:5], sound=None)
    assert run("rwarp", source, silent, "-o", tmp_path / "out") == 0
    assert set(names_in(tmp_path / "out")) == {"a.mkv", "b.mp4"}
    assert np.allclose(
        np.float64(read_frames(tmp_path / "out/a.mkv")[0]) * 30, [0, 1, 2, 5, 6], atol=0.05
    )
    assert run("log-polar", silent, "-o", tmp_path / "seen.webm", "--size", "16x24") == 0
    assert read_frames(tmp_path / "seen.webm")[1].shape == (5, 16, 24, 3)
    assert run("rwarp", source, "-o", tmp_path / "loud.webm") == 1
    assert "cannot hold its sound; write an .mkv" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["video time", "offset", "frame times"])
@pytest.mark.parametrize("command", ["foveate", "rblur"])
def test_each_frame_is_sharp_where_the_gaze_was(clip, tmp_path, command, kind):
    epoch, file = 1_766_074_550_059_895_270, tmp_path / "gaze.csv"
    if kind == "video time":
        write_gaze(file, "time,x,y", lambda time: time)
    else:
        write_gaze(file, "timestamp [ns],gaze x [px],gaze y [px]", lambda t: epoch + int(t * 1e9))
    if kind == "frame times":  # which the container knows nothing of
        write_clip(clip, [CHECKS] * 12, range(0, 36_000, 3000), turn=(90,))
        rows = [f"a,{epoch + int(time * TICK * 10**9)}\n" for time in TIMES]
        (tmp_path / "world_timestamps.csv").write_text(
            "section id,timestamp [ns]\n" + "".join(rows)
        )
    more = ["--gaze-offset", "0"] if kind == "offset" else []
    seen = tmp_path / "seen.mp4"
    assert run(command, clip, "-o", seen, "--gaze", file, *more) == 0
    assert [sharpest(frame, CORNERS) for frame in read_frames(seen)[1]] == CORNERS * 3


def test_gaze_that_starts_late_holds_its_first_point(clip, tmp_path, capsys):
    (file := tmp_path / "gaze.csv").write_text("seconds,x,y\n0.3,12,12\n0.31,12,12\n0.32,52,84\n")
    seen = tmp_path / "seen.mp4"
    assert run("rblur", clip, "-o", seen, "--gaze", file) == 0
    assert "the gaze runs from 0.30 to 0.32 s" in capsys.readouterr().err
    expected = [CORNERS[int(time * TICK > 0.315)] for time in TIMES]
    assert [sharpest(frame, CORNERS) for frame in read_frames(seen)[1]] == expected


def test_gaze_that_cannot_be_lined_up_is_refused(clip, tmp_path, capsys):
    late = write_gaze(tmp_path / "late.csv", "time,x,y", lambda time: time + 5000)
    neon = write_gaze(
        tmp_path / "neon.csv", "timestamp [ns],gaze x [px],gaze y [px]", lambda t: int(t * 1e9)
    )
    (short := tmp_path / "short.csv").write_text("time [ms]\n0\n40\n")
    (other := tmp_path / "other.csv").write_text(
        "time [s]\n" + "".join(f"{t}\n" for t in range(70, 82))
    )
    for message, *words in (
        ("do not overlap in time: the gaze runs from 5000.00", late),
        ("give --frame-times, or --gaze-offset", neon),
        ("has 2 times, but the video has 12 frames", neon, "--frame-times", short),
        ("do not overlap in time", neon, "--frame-times", other),
        ("absent.csv: No such file", tmp_path / "absent.csv"),
    ):
        assert run("rblur", clip, "-o", tmp_path / "seen.mp4", "--gaze", *words) == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "seen.mp4").exists()


def test_a_trimmed_video_that_states_no_count_is_refused(tmp_path, capsys):
    source = write_clip(tmp_path / "scene.mkv", [np.rot90(CHECKS)] * 8, TIMES[:8])
    gaze = write_gaze(tmp_path / "gaze.csv", "time,x,y", lambda time: time)
    (times := tmp_path / "times.csv").write_text(
        "time [ms]\n" + "".join(f"{time // 90}\n" for time in TIMES)
    )
    words = "--gaze", gaze, "--frame-times", times
    assert run("rblur", source, "-o", tmp_path / "seen.mp4", *words) == 1
    assert "has 12 times, but the video has 8 frames" in capsys.readouterr().err


def test_reordered_frames_in_an_avi_keep_their_pace(tmp_path):
    x264 = {"bf": "3", "b_strategy": "0"}
    source = write_clip(tmp_path / "a.avi", [PHOTO] * 12, range(12), sound=None, x264=x264)
    assert run("rwarp", source, "-o", tmp_path / "seen.mp4") == 0
    assert np.diff(read_frames(tmp_path / "seen.mp4")[0]).tolist() == [Fraction(1, 30)] * 11


def test_sound_of_an_unknown_kind_is_named_and_left_out(tmp_path):
    source = write_clip(tmp_path / "a.mov", [PHOTO] * 4, TIMES[:4])
    source.write_bytes(source.read_bytes().replace(b"mp4a", b"zzzz").replace(b"esds", b"free"))
    with pytest.warns(UserWarning, match="a.mov has a sound track of an unknown kind"):
        assert run("rwarp", source, "-o", tmp_path / "seen.mp4") == 0
    assert len(read_frames(tmp_path / "seen.mp4")[0]) == 4


def test_a_screen_and_a_box_place_the_gaze(tmp_path):
    PIL.Image.fromarray(CHECKS).save(still := tmp_path / "still.png")
    (gaze := tmp_path / "gaze.csv").write_text("seconds,x,y\n0,-36,20\n")
    words = "--gaze-origin=center-up", "--gaze-screen=200x100", "--gaze-box=52,18,148,82"
    assert run("foveate", still, "-o", seen := tmp_path / "seen.png", "--gaze", gaze, *words) == 0
    expected = F.foveate(PIL.Image.open(still), [[12.0, 12.0]], merge=True)
    assert np.array_equal(PIL.Image.open(seen), expected)


def test_options_that_do_not_fit_are_refused(clip, tmp_path, capsys):
    PIL.Image.fromarray(PHOTO).save(still := tmp_path / "still.png")
    gaze = "--gaze", write_gaze(tmp_path / "gaze.csv", "time,x,y", lambda time: time)
    video, image = ("-o", tmp_path / "seen.mp4"), ("-o", tmp_path / "seen.png")
    for message, *words in (
        ("does not take", "shuffle", clip, *video),
        ("name one as the output", "rblur", clip, *image),
        ("can be written as", "rblur", clip, "-o", tmp_path / "seen.avi"),
        ("needs --gaze", "rblur", still, *video),
        ("--gaze-trial needs --gaze", "rblur", still, *image, "--gaze-trial", "1"),
        ("only foveate merges", "rblur", still, *image, *gaze),
        ("only foveate merges", "rblur", still, *image, "--fixation=1,2", "--fixation=3,4"),
        ("one image or video", "rblur", still, clip, "-o", tmp_path / "out", *gaze),
        ("is an input", "rblur", clip, "-o", clip),
    ):
        assert run(*words) == 2
        assert message in capsys.readouterr().err


def test_a_picture_gives_a_video_of_the_scanpath(tmp_path):
    PIL.Image.fromarray(np.rot90(CHECKS)[..., 0]).save(still := tmp_path / "still.png")
    times = list(range(0, 36_000, 3000))
    gaze = write_gaze(tmp_path / "gaze.csv", "time,x,y", lambda time: time + 77, times)
    seen = tmp_path / "seen.mp4"
    assert run("rblur", still, "-o", seen, "--gaze", gaze) == 0
    times, frames = read_frames(seen)
    assert times == [Fraction(number, 30) for number in range(12)]
    assert [sharpest(frame, CORNERS) for frame in frames] == CORNERS * 3


def test_a_picture_gives_its_fixations_merged(tmp_path):
    PIL.Image.fromarray(CHECKS).save(still := tmp_path / "still.png")
    points = [[12.0, 12.0], [80.0, 50.0]]
    rows = [(ms, *points[ms > 200]) if ms != 200 else (ms, 46, 31) for ms in range(0, 400, 10)]
    (gaze := tmp_path / "gaze.csv").write_text(
        "time_ms,x,y\n" + "".join(f"{t},{x},{y}\n" for t, x, y in rows)
    )
    expected = F.foveate(PIL.Image.open(still), points, merge=True)
    for words in (["--gaze", gaze], ["--fixation=12,12", "--fixation=80,50"]):
        assert run("foveate", still, "-o", tmp_path / "seen.png", *words) == 0
        assert np.array_equal(PIL.Image.open(tmp_path / "seen.png"), expected)


@pytest.mark.parametrize(("command", "centre"), [("rblur", (30, 40)), ("glimpse", (48, 48))])
def test_the_mark_is_a_ring_around_the_fixation(tmp_path, command, centre):
    PIL.Image.new("RGB", (96, 64), "grey").save(still := tmp_path / "still.png")
    assert run(command, still, "-o", tmp_path / "seen.png", "--fixation", "30,40", "--mark") == 0
    pixels = np.asarray(PIL.Image.open(tmp_path / "seen.png"), int)
    rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 1] > 100)
    assert (columns.mean() + 0.5, rows.mean() + 0.5) == centre
    assert pixels[centre[1], centre[0]].tolist() == [128] * 3


@pytest.mark.parametrize("share", [0.02, 0.5, 0.8])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mkv", {}),
        ("a.avi", {"codec": "mjpeg"}),
    ],
)
def test_a_cut_video_replaces_nothing(tmp_path, capsys, name, options, share):
    frames = list(np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8))
    times = range(40) if name == "a.avi" else uneven_times(40)
    source = write_clip(tmp_path / name, frames, times, sound=None, **options)
    assert run("rblur", source, "-o", tmp_path / "seen.mp4") == 0
    source.write_bytes(source.read_bytes()[: int(source.stat().st_size * share)])
    before = names_in(tmp_path)
    assert run("rblur", source, "-o", tmp_path / "seen.mp4") == 1
    assert f"{name}: it " in capsys.readouterr().err
    assert names_in(tmp_path) == before


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_full_disk_replaces_no_video(clip, tmp_path, capsys, disk_with_room_for, suffix):
    seen = tmp_path / f"seen.{suffix}"
    assert run("rblur", clip, "-o", seen) == 0
    before = names_in(tmp_path)
    for size in (10, len(before[seen.name]) // 2, len(before[seen.name]) - 1):
        with disk_with_room_for(size):
            assert run("rblur", clip, "-o", seen) == 1
        assert f"cannot write {seen}" in capsys.readouterr().err
        assert names_in(tmp_path) == before


def test_an_interrupt_replaces_no_video(clip, tmp_path, monkeypatch):
    def interrupt_the_tenth(_, image, point):
        if len(done) == 9:
            raise KeyboardInterrupt
        done.append(image)
        return image

    (tmp_path / "seen.mp4").write_text("earlier")
    before, done = names_in(tmp_path), []
    monkeypatch.setattr(viewer.Viewer, "__call__", interrupt_the_tenth)
    assert run("rblur", clip, "-o", tmp_path / "seen.mp4") == 130
    assert names_in(tmp_path) == before


def test_large_frames_are_refused(clip, tmp_path, capsys, monkeypatch):
    assert run("glimpse", clip, "-o", tmp_path / "seen.mp4", "--size", "8000") == 1
    assert "8000×8000 are over the limit of 40,000,000" in capsys.readouterr().err
    monkeypatch.setattr(video_formats, "MAX_FRAME_PIXELS", 1000)
    assert run("glimpse", clip, "-o", tmp_path / "seen.mp4", "--size", "8") == 1
    assert "96×64 are over the limit" in capsys.readouterr().err


def test_only_the_named_file_is_opened(clip, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "part.ts", [PHOTO] * 12, TIMES)
    for playlist in (
        "ffconcat version 1.0\nfile scene.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\npart.ts\n#EXT-X-ENDLIST\n",
    ):
        (tmp_path / "list.mp4").write_text(playlist)
        assert run("rblur", "list.mp4", "-o", "seen.mp4") == 1
        assert "playlists are not opened" in capsys.readouterr().err
    assert run("rblur", "concat:part.ts|part.ts", "-o", "seen.mp4") == 1
    assert "No such file" in capsys.readouterr().err
    assert run("rblur", (tmp_path / "part.ts").rename("12:30 take.ts"), "-o", "pipe:1.mp4") == 0
    assert len(read_frames(tmp_path / "pipe:1.mp4")[0]) == 12


def test_without_its_extra_a_video_is_named(clip, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert run("rblur", clip, "-o", tmp_path / "seen.mp4") == 2
    assert "[video]" in capsys.readouterr().err
