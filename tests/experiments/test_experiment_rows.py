"""The rows of data say what the paper did."""

import re
from pathlib import Path

import pytest

from fovtransforms.experiments import EXPERIMENTS, Study, plan
from fovtransforms.experiments.jobs import Model, Trial
from fovtransforms.experiments.rblur.paper import TABLE_1
from fovtransforms.training.settings import TABLE


def trials(name, model):
    return [job for job in EXPERIMENTS[name].needs if job.model.name == model]


def test_table_1_averages_85_corrupted_sets_and_six_budgets():
    cells = EXPERIMENTS["table1"].panels[0].rows["R-Blur"]
    assert len(set(cells["CC"].needs)) == 85
    assert {trial.images for trial in cells["CC"].needs} == {2825}
    assert [part.eps for part in cells["WB"].parts] == [0.002, 0.004, 0.008, 0.5, 1.5, 2]


def test_the_published_means_are_the_means_of_the_published_parts():
    for row in TABLE_1.values():
        for mean, *parts in row.values():
            assert mean == pytest.approx(sum(parts) / 3, abs=0.1)


@pytest.mark.parametrize(
    ("name", "model", "steps", "fixations", "frozen"),
    [
        ("table1", "imagenet-rblur", 25, "scanpath", True),
        ("table1", "imagenet-rwarp", 25, "scanpath", False),
        ("table1", "imagenet-adversarial", 100, "scanpath", True),
        ("figure6", "imagenet-rwarp", 25, "scanpath", True),
        ("figure5", "cifar10-rblur", 100, "five", True),
        ("figure17", "ecoset10-rblur", 100, "center", True),
    ],
)
def test_attacks_follow_the_authors_code(name, model, steps, fixations, frozen):
    attacks = [trial.protocol for trial in trials(name, model) if trial.protocol.attack]
    found = {(p.steps, p.fixations, p.freeze_fixations) for p in attacks}
    assert found == {(steps, fixations, frozen)}


def test_imagenets_gaze_models_serve_ecoset():
    assert {trial.gaze.name for trial in trials("figure6", "ecoset-rwarp")} == {
        "imagenet-rwarp-gaze"
    }
    assert {trial.gaze for trial in trials("figure6", "ecoset-voneblock")} == {None}


def test_no_model_is_trained_twice_under_two_names(tmp_path):
    jobs = Study(tmp_path, {}).jobs(job for each in EXPERIMENTS.values() for job in each.needs)
    classifiers = [job for job in jobs if isinstance(job, Model)]
    assert len({model.settings() for model in classifiers}) == len(classifiers)
    for index, job in enumerate(jobs):
        if isinstance(job, Trial):
            assert job.model in jobs[:index]


def test_table_3_has_every_row_of_the_training_settings():
    rows = {(d, m) for sets, methods, _ in TABLE for d in sets.split() for m in methods.split()}
    rows |= {(dataset, "adversarial") for dataset, _ in rows}
    trained = {(job.model.dataset, job.model.method) for job in EXPERIMENTS["table3"].needs}
    assert trained == {row for row in rows if row[0] != "folder"}


def test_a_plan_counts_shared_work_once(tmp_path):
    def totals(kind, *names):
        text = plan([EXPERIMENTS[name] for name in names], Study(tmp_path, {}))
        return [int(n.replace(",", "")) for n in re.search(f"{kind}(.*)", text)[1].split()]

    # Four attacks of 10 gradients and VMI's 60, from each of two surrogates.
    table1 = [10, 500_000, 2 * 50_000 * (4 * 10 + 60)]
    assert totals("transfer attacks", "active-table1") == table1
    assert totals("transfer attacks", "active-table1", "active-figure6", "active-figure8") == table1
    assert totals("corrupted", "table1", "figure8")[:2] == [2 * 6 * 85, 6 * 85 * (2825 + 2000)]


def test_the_docs_list_every_experiment():
    page = (Path(__file__).parents[2] / "docs" / "papers.md").read_text(encoding="utf-8")
    assert [name for name in EXPERIMENTS if f"| `{name}` |" not in page] == []
