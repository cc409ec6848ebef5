"""The active-vision paper's experiments, on a few drawn images and with tiny stand-ins."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from test_experiments import (
    TINY,
    check_two_ranks_against_one,
    open_study,
    run_and_check,
    with_models_of,
)

from fovtransforms import attacks
from fovtransforms._utils.imagenet import imagenet_a_classes
from fovtransforms.cli.reproduce import main
from fovtransforms.datasets import open_samples
from fovtransforms.datasets.derived.canvases import write_canvases
from fovtransforms.evaluation.attack_table import ATTACKS
from fovtransforms.experiments import SMALL, Study, plan
from fovtransforms.experiments.active.paper import EXPERIMENTS, TOP
from fovtransforms.experiments.active.protocols import ADVERSARIAL, CUTMIX, WHITE_BOX
from fovtransforms.experiments.jobs import RESNET_50, Trial
from fovtransforms.experiments.panels import Panel
from fovtransforms.experiments.scenes import Scene

SCALE = replace(TINY, epochs=4, images=6)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Tinted squares of three classes, each somewhere on a black canvas."""
    root, generator = tmp_path_factory.mktemp("active-data"), np.random.default_rng(0)
    for name, tint in zip(imagenet_a_classes(), 90 * np.eye(3), strict=False):
        (root / "objects" / name).mkdir(parents=True)
        for index in range(6):
            pixels = generator.integers(100, 160, (16, 16, 3)) + tint
            Image.fromarray(pixels.astype(np.uint8)).save(root / "objects" / name / f"{index}.png")
    objects = open_samples(root / "objects")
    for seed, part in enumerate(["imagenet/train", "imagenet/val", "imagenet-a"]):
        write_canvases(objects, root / part, 32, scraps=0, seed=seed)
    paths = {name: root / name for name in ("imagenet", "imagenet-a")}
    return paths | {"backgrounds": root / "objects" / imagenet_a_classes()[0]}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return tmp_path_factory.mktemp("active-output")


def part(name, rows, columns):
    panel = EXPERIMENTS[name].panels[0]
    cells = {row: {key: panel.rows[row][key] for key in columns} for row in rows}
    return replace(EXPERIMENTS[name], panels=[replace(panel, rows=cells)])


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_runs_to_its_table_and_figure(name, output, data):
    run_and_check(EXPERIMENTS[name], open_study(output, data, SCALE))


@pytest.mark.parametrize("name", ["active-figure7", "active-figure10", "active-figure12"])
def test_one_of_each_kind_runs(name, output, data):
    run_and_check(EXPERIMENTS[name], open_study(output, data, SCALE))


def test_no_image_is_attacked_twice(output, data, tmp_path, monkeypatch):
    made = []

    def mim(model, images, *given, **options):
        made.append(len(images))
        return attacks.mim(model, images, *given, **options)

    monkeypatch.setitem(ATTACKS, "mim", replace(ATTACKS["mim"], function=mim))
    table1 = part("active-table1", ["ResNet-50", TOP, "GFNet"], ["Clean", "MIM", WHITE_BOX])
    table3 = part("active-table3", ["ResNet-50 at 96", "GFNet at 96"], ["MIM from ResNet-34"])
    # As at full scale, Figure 6 has only some of the tables' images.
    [counted] = part("active-figure6", ["Correct"], ["MIM"]).needs
    counted = replace(counted, images=3)
    study = open_study(with_models_of(output, tmp_path), data, SCALE)
    study.expect([*table1.needs, *table3.needs, counted])
    text = run_and_check(table1, study)
    run_and_check(table3, study)
    assert len(study.result(counted).at(8 / 255)["right_points"]) == 3
    assert made == [3, 3]
    assert [study.result(trial).protocol.downsample for trial in table3.needs] == [14, None]
    assert re.search(r"published +\| 75.88 +\| 48.60 +\| +\|", text)
    assert "not robustness" in text
    assert "stand-ins" in text


def test_figure_12_has_the_same_images_in_every_column(data, tmp_path):
    shutil.copytree(data["imagenet"], tmp_path / "imagenet")
    blank = min((tmp_path / "imagenet" / "val").glob("*/*"))
    Image.new("RGB", (32, 32)).save(blank)  # which has no foreground
    study = open_study(tmp_path / "out", data | {"imagenet": tmp_path / "imagenet"}, SMALL)
    row = EXPERIMENTS["active-figure12"].panels[0].rows[TOP]
    intact, *others = (study.inputs.samples(score.trial) for score in row.values())
    assert 0 < len(intact) < 18
    for copies in others:
        originals = [int(Path(copies.name(id)).name.partition("_")[0]) for id in copies.ids]
        assert originals == intact.ids.tolist()


def test_small_stand_ins_are_what_they_are_called():
    cutmix, adversarial, plain = map(SMALL.stand_in_settings, (CUTMIX, ADVERSARIAL, RESNET_50))
    assert [(s.cutmix, s.eps) for s in (cutmix, adversarial, plain)] == [
        (1, 0),
        (0, 8 / 255),
        (0, 0),
    ]


def test_pictures_show_the_images_that_were_scored(output, data):
    study, [trial] = open_study(output, data, SCALE), EXPERIMENTS["active-figure7"].needs
    scored = study.result(trial).attacked[8 / 255]["confidence"]
    scene = Scene.of(study, trial, np.array([2, 0]))
    seen = scene.viewer(trial).falcon.predict(scene.attacked())
    assert seen.confidences[:, 0].tolist() == pytest.approx(scored[[2, 0]], rel=1e-5)


def test_the_rows_follow_the_paper():
    assert len(EXPERIMENTS) == 16
    for name, budget, steps, images in [
        ("table1", 8, 10, 50_000),
        ("figure5a", 4, 50, 1_000),
        ("figure5bc", 16, 10, 1_000),
    ]:
        trials = [trial for trial in EXPERIMENTS[f"active-{name}"].needs if trial.surrogate]
        found = {(t.protocol.budgets, t.protocol.steps, t.images) for t in trials}
        assert found == {((budget / 255,), steps, images)}
    for experiment in EXPERIMENTS.values():
        for panel in (panel for panel in experiment.panels if isinstance(panel, Panel)):
            assert all(row.keys() <= panel.rows[n].keys() for n, row in panel.published.items())


def test_every_pretrained_name_is_timms_and_pinned(tmp_path):
    study = Study(tmp_path, {})
    jobs = study.jobs(job for experiment in EXPERIMENTS.values() for job in experiment.needs)
    others = [
        j for j in jobs if not isinstance(j, Trial) and study.networks.status(j) == "published"
    ]
    names = {job.architecture for job in others if not job.from_file}
    assert len(names) == 9
    assert names <= set(timm.list_pretrained())


def test_weights_come_from_the_named_file_or_their_rows_are_left_out(tmp_path, data, capsys):
    flags = ["active-figure11", "--output", str(tmp_path / "out"), "--plan"]
    main(argv=flags)
    assert re.search(r"--rvt FILE +missing\n +--boxes PATH +missing", capsys.readouterr().out)
    main(argv=[*flags, "--without", "rvt"])
    assert "rvt" not in capsys.readouterr().out

    torch.save({"state_dict": {"other": torch.ones(1)}}, tmp_path / "cutmix.pt")
    study = Study(tmp_path / "out", data | {"cutmix": tmp_path / "cutmix.pt"})
    assert study.networks.trained(CUTMIX) == f"resnet50.tv_in1k={tmp_path / 'cutmix.pt'}"
    assert str(tmp_path / "cutmix.pt") in plan([EXPERIMENTS["active-figure16"]], study)
    assert Study(tmp_path, {"cutmix": tmp_path}).networks.trained(CUTMIX) == str(tmp_path)
    with pytest.raises(ValueError, match=r"cutmix\.pt does not fit"):
        study.check_data(EXPERIMENTS["active-figure16"].needs)


def test_all_still_names_the_first_paper_alone(tmp_path, capsys):
    for name, expected in {"all": False, "table1": False, "active-all": True}.items():
        main(argv=[name, "--output", str(tmp_path), "--plan"])
        assert ("falcon" in capsys.readouterr().out) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("active-table1", "--adversarial FILE --cutmix FILE.*--without adversarial cutmix"),
        ("active-figure16 --without cutmix", "--without leaves nothing"),
        ("active-figure12", "--backgrounds DIR"),
        ("active-table4", "FALcon needs --boxes"),
    ],
)
def test_what_is_missing_is_named_before_any_work(flags, message, tmp_path, data):
    bare = shutil.ignore_patterns("annotations.json")
    shutil.copytree(data["imagenet"], tmp_path / "imagenet", ignore=bare)
    with pytest.raises(SystemExit, match=message):
        main(argv=[*flags.split(), f"--imagenet={tmp_path}/imagenet", f"--output={tmp_path}/out"])
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_recipe_gives_the_same_reports_on_two_ranks(tmp_path, data, capsys):
    words = "active-figure8 active-figure12 --epochs 1 --images 6"
    check_two_ranks_against_one(words, 2, tmp_path, data, capsys)
