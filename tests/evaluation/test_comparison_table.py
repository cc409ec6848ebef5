"""The table of models by budgets, in each format."""

import csv
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from support.evaluation_toys import Colours, Rounding, run

from fovtransforms.evaluation import Protocol, write_report
from fovtransforms.evaluation.reporting import report as reporting

APGD = Protocol(budgets=(0.01, 8 / 255), steps=3)
HOSTILE = r'=1+1;@x | *a_b* \input{x} 50% & $y$ # ~^ <b> [z] "q"'


@pytest.fixture(scope="module")
def results(tinted, tmp_path_factory):
    output = tmp_path_factory.mktemp("results")
    return [
        run(Colours(), tinted, APGD, output, name="honest"),
        run(Colours(), tinted, replace(APGD, norm="l2", budgets=(1,)), output, name="honest"),
        run(Colours(front_end=Rounding()), tinted, APGD, output, name=HOSTILE),
        run(Colours(), tinted, Protocol(), output, name="-clean"),
    ]


@pytest.fixture(scope="module")
def folder(results, tmp_path_factory):
    return write_report(results, tmp_path_factory.mktemp("report")).parent


def test_markdown_has_a_row_for_each_model_and_a_column_for_each_budget(results, folder):
    text = (folder / "accuracy.md").read_text(encoding="utf-8")
    lines = [line for line in text.splitlines() if line.startswith("|")]
    header, _, honest, masked, clean = (re.split(r" +\| +", line[2:-2].rstrip()) for line in lines)
    assert header == ["Model", "Attack", "Clean", "L2 1", "L∞ 0.01", "L∞ 8/255"]
    figures = results[0].accuracy(), results[1].accuracy(1), *map(results[0].accuracy, APGD.budgets)
    assert honest == ["`honest`", "APGD-3", *map(str, figures)]
    assert masked[0] == "`" + HOSTILE.replace("|", "\\|") + "`"
    assert masked[-1].endswith("†")
    assert clean[0] == "`-clean`"
    assert text in (folder / "report.md").read_text(encoding="utf-8")


def test_csv_has_numbers_and_no_formulas(results, folder):
    with (folder / "accuracy.csv").open(encoding="utf-8", newline="") as file:
        honest, masked, clean = csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC)
    found = [honest["linf 8/255" + end] for end in ("", " low", " high")]
    assert found == pytest.approx([100 * x for x in results[0].accuracy(8 / 255)[:3]], abs=1e-4)
    assert (masked["model"], clean["model"]) == ("'" + HOSTILE, "'-clean")
    assert "zero-gradients" in masked["warnings"]
    assert clean["linf 0.01"] == ""


def test_latex_has_no_commands_of_the_users(folder):
    text = (folder / "accuracy.tex").read_text(encoding="ascii")
    assert r"{*}a\_b{*} \textbackslash{}input\{x\} 50\% \& \$y\$ \#" in text
    rows = [line for line in text.splitlines() if " & " in line]
    assert {line.count(" & ") for line in rows} == {5}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(folder):
    document = r"\documentclass{article}\begin{document}\input{accuracy}\end{document}"
    subprocess.run(["pdflatex", "-halt-on-error", document], cwd=folder, check=True, timeout=120)


def test_plots_are_pdfs_too(folder):
    assert {file.read_bytes()[:5] for file in folder.glob("attacks-l*.pdf")} == {b"%PDF-"}


def test_a_job_that_finishes_meanwhile_is_not_lost_from_the_report(tinted, tmp_path, monkeypatch):
    run(Colours(), tinted, Protocol(), tmp_path, name="slow")

    def overtaken(results, folder):
        monkeypatch.undo()
        run(Colours(), tinted, Protocol(), tmp_path, name="quick")
        reporting.update_report(tmp_path)
        return write_report(results, folder)

    monkeypatch.setattr(reporting, "write_report", overtaken)
    text = reporting.update_report(tmp_path).read_text(encoding="utf-8")
    assert "`slow`" in text
    assert "`quick`" in text
