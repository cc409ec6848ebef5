"""One made-up recording, in the layout of each tracker.

It lasts a second at 100 Hz on a screen of 800×600: a fixation, a blink, and another fixation.
"""

import gzip
import json

import numpy as np

SIZE = 600, 800
MS = np.arange(100) * 10
POINTS = np.where(MS[:, None] < 700, [200.5, 150.25], [600.5, 450.25]) + (MS[:, None] % 30) / 10
LOST = (MS >= 300) & (MS <= 400)
EPOCH = 1_766_074_550_059_895_271
SAMPLES = list(zip(MS.tolist(), *POINTS.T.tolist(), LOST.tolist(), strict=True))


def _table(header, rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header.split("|"), *rows])


def neon():
    header = "section id|recording id|timestamp [ns]|gaze x [px]|gaze y [px]|worn|blink id"
    return _table(
        header,
        [
            ("s", "r", EPOCH + ms * 10**6, x, y, float(ms != 300), 1 if lost and ms > 300 else "")
            for ms, x, y, lost in SAMPLES
        ],
    )


def marker_mapper():
    header = "timestamp [ns]|gaze detected on surface"
    header += "".join(f"|gaze position on surface {axis} [normalized]" for axis in "xy")
    rows = [(EPOCH + ms * 10**6, not lost, x / 800, y / 600) for ms, x, y, lost in SAMPLES]
    return _table(header, rows)


def core():
    rows = [
        (ms / 1000 - 0.5, ms // 33, 0.59 if lost else 0.9, x / 800, 1 - y / 600, "1.5-0 1.5-1")
        for ms, x, y, lost in SAMPLES
    ]
    return _table("gaze_timestamp|world_index|confidence|norm_pos_x|norm_pos_y|base_data", rows)


def tobii(stimuli=("",), box=("", "", "", "")):
    header = "Recording timestamp [μs]|Sensor|Participant name|Recording resolution height [px]"
    header += "|Recording resolution width [px]|Gaze point X [DACS px]|Gaze point Y [DACS px]"
    header += "|Gaze point X [MCS norm]|Gaze point Y [MCS norm]|Presented Stimulus name"
    header += "|Presented Media position X [DACS px]|Presented Media position Y [DACS px]"
    header += "|Presented Media width [px]|Presented Media height [px]"
    rows = [(0, "", "Zoë", *SIZE, *[""] * 9)]
    for number, name in enumerate(stimuli):
        for ms, x, y, lost in SAMPLES:
            time, point = (2000 * number + 200 + ms) * 1000, ("", "") if lost else (x, y)
            rows.append((time, "Eye Tracker", "Zoë", *SIZE, *point, "", "", name, *box))
            rows.append((time + 1, "Mouse", "Zoë", *SIZE, "", "", "", "", name, *box))
    return _table(header, rows, "\t")


def data_viewer():
    header = "RECORDING_SESSION_LABEL|TRIAL_INDEX|TIMESTAMP|LEFT_GAZE_X|LEFT_GAZE_Y|LEFT_IN_BLINK"
    header += "|RIGHT_GAZE_X|RIGHT_GAZE_Y|RIGHT_IN_BLINK"
    rows = [("P1", 1, 9000 + ms, ".", ".", ".", x, y, int(lost)) for ms, x, y, lost in SAMPLES]
    return _table(header, rows, "\t")


def asc(eyes=("LEFT", "RIGHT"), trials=1):
    lines = ["** CONVERTED FROM x.edf", "MSG\t10 DISPLAY_COORDS 0 0 799 599", "   132.75 -13.023"]
    for trial in range(trials):
        start = 5000 * (trial + 1)
        lines += [
            f"START\t{start} \tSAMPLES",
            "\t".join(["SAMPLES", "GAZE", *eyes, "RATE\t100.00"]),
        ]
        for ms, x, y, lost in SAMPLES:
            shifts = (-4, 4) if len(eyes) == 2 else (0,)
            seen = [f"{x + shift + trial:8.2f}\t{y:8.2f}\t  288.0" for shift in shifts]
            cells = ["   .\t   .\t    0.0"] * len(eyes) if lost else seen
            lines += ["\t".join([str(start + ms), *cells, "....."])]
            lines += [f"EBLINK L 5300\t{start + ms}\t100"] if ms == 400 else []
        lines += [f"END\t{start + 991} \tSAMPLES"]
    return "\n".join([*lines, ""])


def plain(header="time_ms|x|y"):
    return _table(header, [(ms, *(("", "") if lost else (x, y))) for ms, x, y, lost in SAMPLES])


def write_bids(root, origin=("top", "left")):
    """Some keys lie beside the table, and some at the top of the data set."""
    (folder := root / "sub-01" / "func").mkdir(parents=True)
    columns = ["timestamp", "x_coordinate", "y_coordinate", "pupil_size"]
    screen = {"ScreenResolution": SIZE[::-1], "ScreenOrigin": origin}
    for file, keys in {
        root / "task-look_physio.json": {"Columns": columns, "timestamp": {"Units": "ms"}},
        root / "task-other_physio.json": {"Columns": ["cardiac"]},
        root / "task-look_events.json": {"StimulusPresentation": screen},
        folder / "sub-01_task-look_recording-eye1_physio.json": {"StartTime": -2.5},
    }.items():
        file.write_text(json.dumps(keys))
    rows = [
        f"{ms}\t" + ("n/a\tn/a" if lost else f"{x}\t{y}") + "\t3\n" for ms, x, y, lost in SAMPLES
    ]
    file = folder / "sub-01_task-look_recording-eye1_physio.tsv.gz"
    file.write_bytes(gzip.compress("".join(rows).encode("utf-8-sig")))
    return file
