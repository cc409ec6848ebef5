import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from support.evaluation_toys import CLASSES, classifier, columns

from fovtransforms import models
from fovtransforms.cli.evaluate import main, plan
from fovtransforms.evaluation import Protocol, load_results, report

RECIPE = Path(__file__).parents[2] / "recipes/evaluate.py"


@pytest.fixture
def flags(tinted_folder, tmp_path):
    """The arguments that evaluate a small saved model into `tmp_path / output`."""
    (tmp_path / "run").mkdir()
    models.save(classifier(noise_std=0.05, fixations="center"), tmp_path / "run/best.pt")

    def arguments(more, output="results", model=tmp_path / "run"):
        paths = [str(model), "--data", str(tinted_folder), "--output", str(tmp_path / output)]
        return [*paths, "--workers", "0", "--device", "cpu", *more.split()]

    return arguments


def test_one_command_attacks_certifies_and_reports(flags, tmp_path, capsys):
    main(argv=flags("--images 6 --eps 0 8/255 --steps 2 --certify 1/4 --certify-samples 20"))
    attacked, certified = load_results(tmp_path / "results")
    assert attacked.protocol.budgets == (0, 8 / 255)
    assert columns(attacked)[0]["prediction"] == columns(attacked)[None]["prediction"]
    assert attacked.records["label"].tolist() == [0, 0, 1, 1, 2, 2]
    assert certified.protocol.certify_sigma == 0.25
    printed = capsys.readouterr()
    for text in (printed.out, (tmp_path / "results/report.md").read_text()):
        assert f"| 8/255 | {attacked.accuracy(8 / 255)}" in text
        assert "CERTIFY" in text
    assert "6/6" in printed.err
    assert "no effect" not in printed.err


def test_gaze_selects_scanpaths_and_idle_flags_are_noted(flags, tmp_path, capsys):
    model = classifier("rwarp", "xresnet-10-0.25")
    models.save(model, tmp_path / "warp.pt")
    models.save(models.GazeModel.on(model), tmp_path / "gaze.pt")
    more = f"--images 3 --attack none --gaze {tmp_path / 'gaze.pt'} --viewing-distance 2"
    main(argv=flags(more, model=tmp_path / "warp.pt"))
    printed = capsys.readouterr()
    assert "scanpaths of 5" in printed.out
    assert "viewing_distance=2 has no effect" in printed.err


@pytest.mark.filterwarnings("ignore:.*trained")
@pytest.mark.parametrize("kind", ["falcon", "gfnet"])
def test_active_models_are_evaluated_with_their_own_crops(kind, flags, tmp_path):
    if kind == "falcon":
        model = models.Falcon(classifier("none"), layers="4,M", width=8, size=40, glimpse_size=16)
    else:
        model = models.GFNet(classes=CLASSES, encoder="4,M", patch_size=16, width=8, size=28)
    models.save(model, tmp_path / "active.pt")
    main(argv=flags("--images 6 --eps 0.2 --steps 3 --no-check", model=tmp_path / "active.pt"))
    [result] = load_results(tmp_path / "results")
    crop = result.model["size"], result.model["preset"]
    assert crop == {"falcon": (40, "squash"), "gfnet": (28, "margin")}[kind]
    assert (result.protocol.attack, result.findings) == ("adaptive", ())
    assert result.attacked[0.2]["distance"].max() == pytest.approx(0.2)


def test_flags_choose_the_measurements():
    assert plan({}) == [Protocol(attack="adaptive", budgets=(0.002, 0.004, 0.008))]
    assert plan({"attack": "none"}) == [Protocol()]
    assert len(plan({"corruptions": []})) == len(plan({"corrupted": "c"})) == 1 + 19 * 5
    assert plan({"certify": [0.25], "norm": "l2"}) == [
        Protocol(attack="adaptive", norm="l2", budgets=(0.5, 1, 2)),
        Protocol(certify_sigma=0.25),
    ]


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("--eps 8", "give 8/255"),
        ("--attack none --eps 0.1", "excludes"),
        ("--gaze g --fixations five", "excludes"),
        ("--corruptions rain", "must be one of"),
        ("--certify-samples 10", "need --certify"),
        ("--split subset", "needs --dataset"),
        ("--images 0", "at least 1"),
    ],
)
def test_mistakes_get_a_message_before_any_work(more, reason, flags, tmp_path):
    with pytest.raises(SystemExit, match=reason):
        main(argv=flags(more))
    assert not (tmp_path / "results").exists()


def test_a_timm_model_is_cropped_as_timm_does(flags, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, **more))
    (tmp_path / "data/n01440764").mkdir(parents=True)
    Image.new("RGB", (200, 180)).save(tmp_path / "data/n01440764/0.png")
    main(argv=flags(f"--attack none --data {tmp_path / 'data'}", model="test_resnet.r160_in1k"))
    assert "cropped to 160 (short-side, ratio 0.95)" in report(load_results(tmp_path / "results"))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("resnet18.nonsense", "neither a run folder"),
        ("rblur", "neither a run folder"),
        ("vit_base_patch16_224.augreg_in21k", "21843 outputs"),
    ],
)
def test_names_of_no_model_are_refused(name, reason, flags):
    with pytest.raises(SystemExit, match=reason):
        main(argv=flags("", model=name))


def test_one_and_two_ranks_agree(flags, tmp_path):
    # 21 images in batches of 4: the ranks' shares differ, and so do their last batches.
    more = "--images 21 --batch-size 4 --eps 0.1 0.5 --norm l2 --steps 3 --certify 0.1"
    more += " --certify-samples 12"
    torch.set_num_threads(1)  # as on each rank
    main(argv=flags(more, "one"))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    # This is torchrun's environment, without the seconds that torchrun takes to start.
    ranks = [
        subprocess.Popen(
            [sys.executable, RECIPE, *flags(more, "two")],
            env=os.environ | place | {"WORLD_SIZE": "2", "RANK": rank, "OMP_NUM_THREADS": "1"},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=600) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()

    one, two = (load_results(tmp_path / name) for name in ("one", "two"))
    assert len(one) == 2
    assert list(map(columns, one)) == list(map(columns, two))
    assert (tmp_path / "one/report.md").read_text() == (tmp_path / "two/report.md").read_text()
    shares = [file.read_text().count('"id"') for file in tmp_path.glob("two/journals/clean*/*")]
    assert sorted(shares) == [9, 12]
