import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support.evaluation_toys import Colours, columns, run

from fovtransforms.evaluation import Accuracy, Protocol, Result, load_results, report, write_report
from fovtransforms.evaluation.reporting import plots
from fovtransforms.evaluation.reporting.report import update_report

STORED = Path(__file__).parent / "format_1.result.json"


@pytest.mark.parametrize(("right", "images"), [(0, 10), (7, 20), (1990, 2000), (5, 5)])
def test_intervals_are_wilsons(right, images):
    accuracy = Accuracy.of(np.arange(images) < right)
    expected = stats.binomtest(right, images).proportion_ci(method="wilson")
    assert accuracy == pytest.approx((right / images, expected.low, expected.high, images))


def test_repeating_an_images_outcome_does_not_narrow_the_interval():
    correct = np.arange(20) < 7
    assert Accuracy.of(np.stack([correct] * 85, 1)) == Accuracy.of(correct)


def test_a_result_is_stored_whole(tinted, tmp_path):
    result = run(
        Colours(3e3), tinted, Protocol(attack="pgd", budgets=(2 / 255,), steps=2), tmp_path
    )
    [stored] = load_results(tmp_path)
    assert columns(stored) == columns(result)
    for name in ("protocol", "model", "data", "findings"):
        assert getattr(stored, name) == getattr(result, name)
    assert "| 2/255 |" in report([stored])


def test_format_1_opens():
    result = Result.load(STORED)
    assert result.protocol == Protocol(attack="apgd", budgets=(0.03,), steps=5)
    assert (result.accuracy().value, result.accuracy(0.03).value) == (0.75, 0.25)
    assert result.records["id"].tolist() == [0, 2, 7, 10]
    assert [finding.kind for finding in result.findings] == ["saturated"]
    assert "75.0 (30.1–95.4)" in report([result])


def test_format_2_opens():
    result = Result.load(STORED.with_name("format_2.result.json"))
    assert result.protocol == Protocol(attack="mim", budgets=(0.03,), steps=10, downsample=16)
    assert result.surrogate["name"] == "Colours"
    assert (result.accuracy().value, result.accuracy(0.03).value) == (0.75, 0.25)
    assert "Transfer from `Colours`" in report([result])


def test_format_3_opens():
    result = Result.load(STORED.with_name("format_3.result.json"))
    assert result.protocol == Protocol(attack="pgd", budgets=(0.03,), steps=5, precision="bfloat16")
    assert (result.accuracy().value, result.accuracy(0.03).value) == (0.75, 0.25)
    assert result.records["id"].tolist() == [0, 2, 7, 10]
    assert result.records["digest"].dtype == np.int64
    assert result.notes == ("20 of 24 images were used in training, and are left out",)
    assert (result.model["lineage"], result.data["held_out"]) == ("named", True)
    assert (result.versions, result.finished) == ({"scoring": 1, "check": 1, "pgd": 1}, 1.8e9)


def test_damaged_and_later_files_are_named(tmp_path):
    file = tmp_path / "a.result.json"
    file.write_bytes(STORED.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"a\.result\.json is damaged"):
        load_results(tmp_path)
    file.write_text(json.dumps({"fovtransforms_format": 99}))
    with pytest.raises(ValueError, match="upgrade"):
        load_results(tmp_path)


def variant(protocol, correct=(True, True, False, False), **columns):
    stored = Result.load(STORED)
    records = stored.records | {"correct": np.array(correct)} | columns
    data = stored.data | {"corruptions": "ready-made"}
    return replace(stored, protocol=protocol, data=data, records=records, attacked={}, findings=())


def test_the_mean_over_corruptions_leaves_out_the_gaussian_ones():
    outcomes = {
        "gaussian_noise": [True] * 4,
        "fog": [False] * 4,
        "snow": [True, True, False, False],
    }
    text = report([variant(Protocol(corruption=n, severity=1), o) for n, o in outcomes.items()])
    assert "| Mean of 2, less the Gaussian ones | 25.0 (" in text
    assert "ready-made" in text


def test_a_corruption_that_was_scored_twice_does_not_stand_in_for_another():
    cells = [("fog", 1, False), ("snow", 1, False), ("fog", 2, False), ("fog", 2, True)]
    results = [variant(Protocol(corruption=n, severity=s, diagnostics=d)) for n, s, d in cells]
    [curve] = plots._corruption_curves(results)
    assert list(curve.points) == [1]


def test_a_plot_names_budgets_as_the_tables_do():
    curve = plots.Curve("", dict.fromkeys([0, 2 / 255, 0.03], Accuracy(0.5, 0.4, 0.6, 100)))
    [axes] = plots._draw("ε", [curve]).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0", "2/255", "0.03"]


def test_a_large_result_is_parsed_once_for_the_reports_of_its_folder(tmp_path, monkeypatch):
    def store(share, number=1):
        stored = Result.load(STORED.with_name("format_3.result.json"))
        ids = np.arange(10_000)
        records = {"id": ids, "digest": -ids, "label": ids % 3, "correct": ids < share * len(ids)}
        model = stored.model | {"name": f"run {number}"}
        result = replace(stored, model=model, records=records, attacked={0.03: records})
        result.save(tmp_path / "large.result.json")
        os.utime(tmp_path / "large.result.json", (0, 0))  # as on a disk with a coarse clock
        return report([result])

    def reported():
        return update_report(tmp_path).read_text(encoding="utf-8")

    monkeypatch.setattr("fovtransforms.evaluation.reporting.report.draw_plots", lambda _: {})
    assert store(0.25) == reported()
    assert store(0.25, number=2) == reported()  # in a file of the same size
    expected = store(0.5)
    shutil.rmtree(tmp_path / "journals")
    (tmp_path / "journals").touch()  # so that no copy can be written
    assert reported() == expected
    (tmp_path / "journals").unlink()
    assert reported() == expected
    [copy] = tmp_path.glob("journals/*/*.npz")
    copy.write_bytes(copy.read_bytes()[:-50])
    assert reported() == expected
    monkeypatch.delattr(Result, "load")
    assert reported() == expected


def test_the_oracle_is_labelled_as_a_bound():
    assert "upper bounds, not a defence" in report([variant(Protocol(fixations="oracle"))])


def test_the_report_has_plots_and_keeps_names_as_text(tmp_path):
    stored = Result.load(STORED)
    results = [
        replace(stored, model=stored.model | {"name": "_`<b>$\\frac$\n# run"}),
        variant(Protocol(corruption="fog", severity=1)),
        variant(Protocol(certify_sigma=0.25), radius=np.array([0.1, 0.6, 0.9, 0])),
    ]
    text = write_report(results, tmp_path).read_text()
    assert "## `` _`<b>$\\frac$ # run ``\n" in text
    assert "| 0.5       | 25.0 (" in text
    for name in ("attacks-linf", "corruptions", "certified"):
        assert f"({name}.png)" in text
        assert Image.open(tmp_path / f"{name}.png").width > 600
