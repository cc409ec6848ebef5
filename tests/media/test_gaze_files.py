"""Each tracker's files, as it writes them and as people save them again."""

import gzip
import re
from fractions import Fraction

import numpy as np
import pytest
import torch
from support import recordings
from support.recordings import EPOCH, LOST, MS, POINTS, SIZE
from torchvision import tv_tensors

import fovtransforms as fov
from fovtransforms.eyetracking import columns, read_frame_times, read_gaze

TABLES = "neon", "marker_mapper", "core", "tobii", "data_viewer", "plain"
VALID = (MS < 250) | (MS > 450)  # 50 ms beyond the blink
HELD = np.where(VALID[:, None], POINTS, POINTS[24])


@pytest.fixture
def read(tmp_path):
    def read(text, size=SIZE, name="gaze.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_gaze(tmp_path / name, size, **options)

    return read


def check(gaze, count=100, points=HELD):
    np.testing.assert_allclose(gaze.seconds, MS[:count] / 1000, rtol=0, atol=1e-12)
    np.testing.assert_allclose(gaze.points, points[:count], rtol=0, atol=1e-3)
    assert gaze.valid.tolist() == VALID[:count].tolist()


@pytest.mark.parametrize(
    ("layout", "offset"), [*zip(TABLES, [None, None, None, 0.2, 0, 0], strict=True)]
)
def test_each_layout(read, layout, offset):
    check(gaze := read(getattr(recordings, layout)()))
    assert gaze.offset == offset


@pytest.mark.parametrize("eyes", [("LEFT", "RIGHT"), ("RIGHT",)])
def test_eyelink(read, eyes):
    text = recordings.asc(eyes)
    for saved in (text, text.lower(), text.replace("\t", "  "), re.sub(r"(\d)\.", r"\1,", text)):
        check(read(saved, name="a.ASC"))
    check(read(text[: text.index("5990\t") + 9], name="a.asc"), 99)
    check(read(recordings.asc(eyes, 3), name="a.asc", trial=3), points=HELD + np.array([2, 0]))
    with pytest.raises(ValueError, match=r"3 trials; give trial \(--gaze-trial\)"):
        read(recordings.asc(eyes, 3), name="a.asc")
    with pytest.raises(ValueError, match="not in pixels"):
        read(text.replace("GAZE", "HREF"), name="a.asc")


def test_one_eye_stands_in_for_the_other(read):
    text = recordings.asc().replace("5000\t  196.50\t  150.25", "5000\t   .\t   .")
    assert read(text, name="a.asc").points[0].tolist() == [204.5, 150.25]


def test_bids(tmp_path):
    check(gaze := read_gaze(recordings.write_bids(tmp_path / "a"), SIZE))
    assert gaze.offset == -2.5
    centred = recordings.write_bids(tmp_path / "b", ["center", "center"])
    with pytest.raises(ValueError, match="--gaze-origin"):
        read_gaze(centred)
    check(read_gaze(centred, origin="center-up"), points=HELD * [1, -1] + [400, 300])
    next(centred.parent.glob("*.json")).write_text('{"SampleCoordinateSystem": "eye-in-head"}')
    with pytest.raises(ValueError, match="eye in the head"):
        read_gaze(centred)
    with pytest.raises(ValueError, match=r"no _physio\.json"):
        read_gaze(centred.rename(tmp_path / centred.name))


def with_commas(text, separator):
    text = text.replace("\t" if "\t" in text else ",", separator)
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text)


SAVED_AGAIN = {
    "semicolons and decimal commas": lambda text: with_commas(text, ";"),
    "tabs and decimal commas": lambda text: with_commas(text, "\t"),
    "quoted decimal commas": lambda text: re.sub(
        "[^;\n]+", r'"\g<0>"', with_commas(text, ";")
    ).replace(";", ","),
    "byte-order mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "upper case": str.upper,
    "empty rows": lambda text: text.replace(
        "\n", "\n\n  \n" + ("\t" if "\t" in text else ",") * 2 + "\n", 9
    ),
    "title": lambda text: "Pilot study, day 2\n\n" + text,
    "spaces": lambda text: text.replace(",", ", "),
    "no last newline": lambda text: text[:-1],
}


@pytest.mark.parametrize("layout", TABLES)
@pytest.mark.parametrize("change", SAVED_AGAIN)
def test_a_table_saved_again_gives_the_same_gaze(read, monkeypatch, layout, change):
    monkeypatch.setattr(columns, "_LINES_AT_ONCE", 33)
    check(read(SAVED_AGAIN[change](getattr(recordings, layout)())))


@pytest.mark.parametrize("layout", TABLES)
def test_a_cut_table_loses_its_last_row_at_most(read, layout):
    text = getattr(recordings, layout)()
    for end in range(text.rindex("\n", 0, -1), len(text)):
        gaze = read(text[:end])
        assert len(gaze.seconds) >= 99
        np.testing.assert_allclose(gaze.points, HELD[: len(gaze.points)], atol=1)


def test_a_cut_archive_gives_what_it_has(read):
    gaze = read(gzip.compress(recordings.plain().encode(), 0)[:-100], name="gaze.csv.gz")
    assert 90 < len(gaze.seconds) < 100
    check(gaze, len(gaze.seconds))


@pytest.mark.parametrize("spelling", ["{}", "{}.0"])
def test_nanoseconds_are_exact(read, tmp_path, spelling):
    rows = [spelling.format(EPOCH + step) + ",5,5\n" for step in (0, 1, 5_000_003)]
    gaze = read("time [ns],x,y\n" + "".join(rows))
    assert gaze.start == Fraction(EPOCH, 10**9)
    assert gaze.seconds.tolist() == [0, 1e-9, 0.005000003]
    (frames := tmp_path / "frames.csv").write_text(f"id,timestamp [ns]\na,{EPOCH - 7}\n")
    assert read_frame_times(frames, gaze).tolist() == [-7e-9]


def test_pupil_cores_frame_times(read, tmp_path):
    (frames := tmp_path / "frames.csv").write_text("# timestamps [seconds],pts\n-0.75,0\n0.25,9\n")
    assert read_frame_times(frames, read(recordings.core())).tolist() == [-0.25, 0.75]


def test_a_tobii_stimulus_has_its_own_time_and_place(read):
    text = recordings.tobii(["Eyetracker Calibration", "Cat", "Dog"], (200, 100, 400, 400))
    with pytest.raises(ValueError, match=r"--gaze-trial\) as one of 'Cat', 'Dog'"):
        read(text)
    check(gaze := read(text, (100, 100), trial="dog"), points=(HELD - [200, 100]) / 4)
    assert (gaze.offset, gaze.start) == (0, Fraction(42, 10))
    check(read(text, None, trial="Cat"))


def test_a_box_maps_the_screen_to_the_image(read):
    with pytest.raises(ValueError, match=r"--gaze-box\) as 0,0,800,600 .* as 200,150,600,450"):
        read(recordings.tobii(), (300, 400))
    check(read(recordings.tobii(), (300, 400), box=(0, 0, 800, 600)), points=HELD / 2)
    check(read(recordings.plain(), (300, 400), box=(200, 150, 600, 450)), points=HELD - [200, 150])


def test_other_columns_and_units_can_be_named(read):
    text = recordings.plain("Zeit|Blick rechts|Blick unten")
    check(read(text, columns=["zeit", "Blick rechts", "Blick unten"]))
    gaze = read(
        "t,x,y\n0,0.25,0.75\n1,0.5,0.5\n", time_unit="s", units="fractions", origin="bottom-left"
    )
    assert (gaze.seconds.tolist(), gaze.points.tolist()) == ([0, 1], [[200, 150], [400, 300]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("when,a,b\n0,5,5\n", r"'when', 'a', 'b'.*--gaze-columns"),
        ("t,x,y\n0,5,5\n1,5,5\n", r"--gaze-time-unit\) as s or ms"),
        ("t,x,y\n0,0.5,0.5\n0.1,0.5,0.4\n", "--gaze-units"),
        ("t,x_norm,y_norm\n0,0.5,0.5\n0.1,0.5,0.4\n", "--gaze-origin"),
        ("t,x,y\n0,-50,20\n0.1,40,-30\n", "--gaze-origin"),
        ("t,x,y\n0,900,700\n0.1,900,700\n", "--gaze-box"),
        ("t,x [deg],y [deg]\n0,5,5\n", "not in pixels"),
        ("trial,t,x,y\n1,0,5,5\n2,0,5,5\n", "--gaze-trial"),
        ("seconds,x,y\n0,5,5\n1,5,5\n0,5,5\n", "goes back from 1 to 0"),
        ("time_ns,x,y\n" + "1.76607E+18,5,5\n" * 9, "a spreadsheet may have rounded"),
        ('time_ms,x,y\n0,980,5\n10,"1,024",5\n', "thousands or decimals"),
        ("time_ms;x;y\n0;980;5\n10;1.024;5\n", "thousands or decimals"),
        ('time_ms,x,y\n"101,000",5,5\n"101,010",5,5\n', "step by 0.01 ms"),
        ("seconds,x,y,gaze_x,gaze_y\n0,5,5,7,7\n", "'x' or 'gaze_x'; give columns"),
        ("seconds,x (%),y (%)\n0,50,50\n", "not in pixels"),
        ("seconds,x (°),y (°)\n0,5,5\n", "not in pixels"),
        ("seconds,x,y,valid\n0,5,5,WAHR\n", "'WAHR' is neither true nor false"),
        ("seconds,x,y\n0,0,50,5,20,5\n", "more cells than the header"),
        ("seconds,x,y\n0,5,5\n1,#VALUE!,5\n", "under 'x'.*#VALUE!"),
        ("seconds,x,y\n0,,\n", "no valid sample"),
        ("seconds,x,y\n", "no samples"),
        ("", "do not include a time"),
    ],
)
def test_doubt_is_named(read, text, message):
    with pytest.raises(ValueError, match=rf"gaze\.csv: .*{message}"):
        read(text)


def test_a_trial_that_is_named_once_is_read_whole(read):
    assert len(read("trial,seconds,x,y\nA,0,5,5\n,1,6,6\n,2,7,7\n").seconds) == 3


def test_trials_that_are_named_on_their_first_rows(read):
    text = "trial,seconds,x,y\nA,0,5,5\n,1,6,6\nB,0,7,7\n,1,8,8\n,2,9,9\n"
    assert read(text, trial="A").points[:, 0].tolist() == [5, 6]
    assert read(text, trial="B").points[:, 0].tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("name", "good", "lost"),
    [
        ("valid", "6,6,Valid", "9,9,Invalid"),
        ("valid", "6,6,1.000000000000000000e+00", "9,9,0.000000000000000000e+00"),
        ("blink_id", "6,6,-1", "9,9,12"),
        ("blink", "6,6,F", "9,9,T"),
        ("confidence", "6,6,100", "9,9,40"),
        ("pupil", "6,6,3", "0.00,0.00,0"),
        ("pupil", "6,6,3", "-1,-1,0"),
    ],
)
def test_the_ways_in_which_a_table_marks_a_loss(read, name, good, lost):
    gaze = read(f"time_ms,x,y,{name}\n0,{good}\n10,{lost}\n20,{good}\n")
    assert (gaze.valid.tolist(), gaze.points.tolist()) == ([True, False, True], [[6, 6]] * 3)


@pytest.mark.parametrize(
    ("point", "options"),
    [
        ("0.375,0.5", {"units": "fractions", "origin": "top-left"}),
        ("-100,0", {"origin": "center-up"}),
        ("300,300", {"origin": "bottom-left"}),
    ],
)
def test_a_box_needs_the_screen_for_other_coordinates(read, point, options):
    text, box = f"seconds,x,y\n0,{point}\n", (200, 150, 600, 450)
    with pytest.raises(ValueError, match="--gaze-screen"):
        read(text, (300, 400), box=box, **options)
    assert read(text, (300, 400), box=box, screen=SIZE, **options).points.tolist() == [[100, 150]]


@pytest.mark.parametrize(
    ("edges", "y"), [("-400 -300 399 299", 450.25), ("-400 300 399 -299", 149.75)]
)
def test_eyelink_coordinates_of_the_experiments_choice(read, edges, y):
    text = f"MSG\t5 GAZE_COORDS {edges}\n" + recordings.asc()
    assert read(text, name="a.asc").points[0].tolist() == [600.5, y]


def test_a_long_table_is_refused(read, monkeypatch):
    monkeypatch.setattr(columns, "MAX_SAMPLES", 50)
    with pytest.raises(ValueError, match="over the limit of 50 rows"):
        read(recordings.plain())


def test_sampling_holds_through_blinks_and_never_averages(read):
    gaze = read(recordings.plain())
    times = [-5, 0.014, 0.016, 0.35, 0.694, 0.696, 9]
    assert gaze.at(times).tolist() == POINTS[[0, 1, 2, 24, 69, 70, 99]].tolist()
    assert read(recordings.plain(), blink_margin=0).valid.tolist() == (~LOST).tolist()
    gap = read("seconds,x,y\n0,5,5\n2,9,9\n")
    assert gap.at([1.9, 1.99])[:, 0].tolist() == [5, 9]


def test_one_dropped_sample_costs_no_others(read):
    gaze = read("time_ms,x,y\n0,,\n5,5,5\n10,,\n15,7,7\n")
    assert gaze.valid.tolist() == [False, True, False, True]
    assert gaze.points[:, 0].tolist() == [5, 5, 5, 7]


def test_fixations(read):
    found = read(recordings.plain()).fixations()
    np.testing.assert_allclose(found, [[201.5, 151.25], [601.5, 451.25]], atol=0.1)
    header = "TRIAL_INDEX,CURRENT_FIX_X,CURRENT_FIX_Y,CURRENT_FIX_DURATION\n"
    report = read(header + "1,10,20,300\n1,12,22,20\n1,50,60,200\n")
    assert report.fixations().tolist() == [[10, 20], [12, 22], [50, 60]]
    assert (report.seconds.tolist(), report.duration) == ([0, 0.3, 0.32], 0.52)
    assert report.at([0.29, 0.31, 0.5])[:, 0].tolist() == [10, 12, 50]
    for header, row in (
        ("start timestamp [ns],duration [ms],fixation x [px],fixation y [px]", "9,250,200,150"),
        ("start_timestamp,duration,norm_pos_x,norm_pos_y", "9.5,250,0.25,0.75"),
    ):
        pupil = read(f"{header}\n{row}\n")
        assert (pupil.fixations().tolist(), pupil.duration) == ([[200, 150]], 0.25)


def test_fixations_of_a_typed_table_and_across_a_long_gap(read):
    typed = read("seconds,x,y\n0,100,5\n0.5,200,5\n1,300,5\n")
    assert typed.fixations()[:, 0].tolist() == [100, 200, 300]
    rows = [f"{1_766_074_550_000 + ms},300,200\n" for ms in range(200)]
    assert read("time_ms,x,y\n0,5,5\n" + "".join(rows)).fixations().tolist() == [[300, 200]]


def test_fixations_out_of_order_keep_their_durations(read):
    header = "start timestamp [ns],duration [ms],fixation x [px],fixation y [px]\n"
    assert read(header + "90000000,250,7,7\n0,80,5,5\n").durations.tolist() == [0.08, 0.25]


def test_gaze_plugs_into_the_transforms(read):
    points = read(recordings.plain(), (30, 40), box=(0, 0, 800, 600)).at(torch.tensor([0.1, 0.9]))
    video = tv_tensors.Video(torch.rand(2, 3, 30, 40))
    key_points = tv_tensors.KeyPoints(points - 0.5, canvas_size=(30, 40))
    transform = fov.RBlur("keypoints", 3, 0)
    seen = transform(video, key_points)[0]
    torch.testing.assert_close(seen, transform.at(video, points))
    torch.testing.assert_close(seen[1], fov.RBlur(points[1].tolist(), 3, 0)(video[1]))
