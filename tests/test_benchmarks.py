"""The benchmarks run, compare like with like, and report what they measure. No speed is tested."""

import json
import subprocess
import sys
from argparse import Namespace
from importlib import import_module
from importlib.util import find_spec

import PIL.Image
import pytest
import torch


@pytest.fixture
def load(pytestconfig, monkeypatch):
    """Imports a module of the benchmarks, which set the threads."""
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "benchmarks")
    opencv = pytest.importorskip("cv2")
    threads = torch.get_num_threads(), opencv.getNumThreads()
    yield import_module
    torch.set_num_threads(threads[0])
    opencv.setNumThreads(threads[1])


def test_every_transform_gets_its_rows(load, tmp_path, capsys, device):
    file, flags = tmp_path / "run.json", "--quick --seconds 1e-6 --batch-size 2 --size 24x28"
    interfaces = "--interface", "functional", "transform", "pil"
    load("run").main(
        ["transforms", *flags.split(), *interfaces, "--device", device, "--json", str(file)]
    )
    printed, rows = capsys.readouterr().out, load("rows").Run.load(file).rows
    assert {row.subject for row in rows} == set(load("suites.catalogue").TRANSFORMS)
    rblur = {row.case.removesuffix(", 24×28"): row for row in rows if row.subject == "rblur"}
    assert {"transform", "functional, backward", "functional, uint8, channels last"} < rblur.keys()
    assert (rblur["functional"].count, rblur["functional, one image"].count) == (2, 1)
    assert set(rblur["functional, backward"].peers) == {"kornia"}
    load("run").main(["--read", str(file)])
    assert capsys.readouterr().out.split() == printed.split()


@pytest.mark.parametrize("name", ["rwarp", "glimpse", "blur"])
def test_peers_do_the_same_work(load, name):
    images = torch.nn.functional.interpolate(torch.rand(1, 3, 3, 3), (70, 90), mode="bilinear")
    subject = load("suites.catalogue").TRANSFORMS[name](images)
    ours = (subject.functional or subject.transform)(images)
    by_opencv = torch.from_numpy(subject.opencv(images[0].permute(1, 2, 0).contiguous().numpy()))
    for theirs in (by_opencv.permute(2, 0, 1), *(peer(images) for peer in subject.peers.values())):
        assert (ours - theirs).abs().mean() < 0.003


def test_a_row_holds_what_its_calls_took(load):
    timing, calls = load("timing"), []

    def floor():
        calls.append(None)
        return timing.Elapsed(2)

    def ours():
        torch.ones(40_000_000, dtype=torch.uint8)
        return timing.Elapsed(8)

    peers = {"slow": lambda: timing.Elapsed(40), "fast": lambda: timing.Elapsed(12)}
    cases = [timing.Case(name, ours, 4, ("floor", floor), peers) for name in "ab"]
    options = Namespace(device=torch.device("cpu"), on_gpu=False, threads=1, quick=False)
    options.seconds = 1e-9
    row, _ = timing.measure("suite", timing.Race("subject", "", cases, steady=True), options)
    # Both cases share the call that measures memory, and three timings with their warm-ups.
    assert len(calls) == 1 + 2 * 3
    assert row.peak_bytes == pytest.approx(40e6, rel=0.1)
    cells = "| a | 4 | 2,000,000 | fast | 3,000,000 | 1.5 | floor | 500,000 | 4 |"
    assert cells in load("rows").tables([row])


def test_results_in_format_1_give_verdicts_and_a_chart(load, tmp_path, capsys):
    def row(case, seconds):
        names = {"suite": "transforms", "subject": "rblur", "detail": "", "case": case}
        ours, peer, floor = ([time] * 4 + [3] for time in (seconds, 9e-4, 5e-5))
        timings = {"ours": ours, "peers": {"OpenCV": peer}, "floor": floor, "floor_name": "a copy"}
        return names | timings | {"count": 32, "peak_bytes": 0, "figures": {}}

    rows = [row("functional", 6e-4), row("functional, 2240×2240", 0.12)]
    run = {"hardware": "A core", "software": "", "on_gpu": False, "quick": False, "command": ""}
    (tmp_path / "1.json").write_text(json.dumps({"fovtransforms_format": 1, **run, "rows": rows}))
    load("run").main(["--read", str(tmp_path / "1.json"), "--chart", str(tmp_path / "chart.png")])
    printed = capsys.readouterr().out
    assert "OpenCV's uniform blur | ≥ 2 | 1.5 | **missed** |" in printed
    assert "at 2240² ÷ at 224² | ≤ 3 | 2 | met |" in printed
    assert "measured 2 of" in printed
    with PIL.Image.open(tmp_path / "chart.png") as chart:
        assert chart.convert("L").getextrema() == (0, 255)


@pytest.mark.slow
def test_a_quick_run_measures_every_suite_and_target(load, tmp_path, pytestconfig):
    def quick_run(flags):
        script, file = pytestconfig.rootpath / "benchmarks/run.py", tmp_path / "run.json"
        command = [sys.executable, script, "--quick", "--device", "cpu", "--json", file]
        subprocess.run([*command, *flags.split()], check=True)
        return load("rows").Run.load(file)

    run = quick_run("--transform rblur composite")
    absent = set() if find_spec("ffcv") else {"ffcv_files"}
    assert {row.suite for row in run.rows} == set(load("suites").SUITES) - absent
    # These have targets at two sizes alone, and compiling them would take minutes.
    run.rows += quick_run(
        "transforms --interface functional transform --size 224x224 1080x1920 "
        "--transform variable_blur mild_variable_blur foveate log_polar cortical_warp "
        "glimpse grey affine cortical rwarp"
    ).rows
    printed = load("targets").target_table(run)
    measured, _, _, total = printed.partition("This run measured ")[2].split()[:4]
    assert measured == total
