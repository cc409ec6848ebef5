"""No result that still holds is hidden, and none that has lapsed is shown."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from PIL import Image
from support.evaluation_toys import SIDE, Colours, Rounding, classifier, run

from fovtransforms import PatchShuffle, attacks, models
from fovtransforms.datasets import distort
from fovtransforms.evaluation import Protocol, Result, evaluate_transfer, load_results, report

PGD = Protocol(attack="pgd", budgets=(0.01,), steps=1, check=False)
FOG = Protocol(corruption="fog", severity=1)
STORED = Path(__file__).parent


def test_undoing_an_edit_brings_back_the_results_from_before_it(tinted, tmp_path):
    for scale, protocol in ((30.0, PGD), (-30.0, Protocol())):
        run(Colours(scale), tinted, protocol, tmp_path, name="mine")
    run(Colours(30.0), tinted, Protocol(), tmp_path, name="mine")
    assert [result.accuracy().value > 0.8 for result in load_results(tmp_path)] == [True, True]


def test_a_second_name_does_not_revive_the_firsts_old_results(tinted, tmp_path):
    old, new, few = classifier("none"), classifier("none"), tinted.spread(2)
    for model, name in ((old, "run"), (new, "run"), (new, "best")):
        last = run(model, few, Protocol(), tmp_path, name=name)
    found = {result.model["name"]: result.model["digest"] for result in load_results(tmp_path)}
    assert found == dict.fromkeys(["run", "best"], last.model["digest"])


def test_the_spellings_of_a_path_name_one_model(tinted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for spelling in ("./run/", "run"):
        models.save(classifier("none"), "run/last.pt")
        run(spelling, tinted.spread(2), Protocol(), "results")
    assert len(load_results("results")) == 1


def test_distorted_images_stand_beside_their_originals(tinted, tmp_path):
    for grid in (None, 2, 4):
        samples = distort(tinted, PatchShuffle(grid), size=SIDE) if grid else tinted
        run(Colours(), samples, Protocol(), tmp_path)
    results = load_results(tmp_path)
    assert sorted(r.data["path"].endswith(", distorted") for r in results) == [False, True, True]
    assert all(f"({result.data['clean_digest'][:8]})" in report(results) for result in results)


def test_corruptions_lapse_with_their_originals_and_not_with_a_crop(tinted_folder, tmp_path):
    pytest.importorskip("imagecorruptions")
    data = shutil.copytree(tinted_folder, tmp_path / "data")
    for protocol in (Protocol(), FOG, replace(FOG, size=40)):
        run(Colours(), data, protocol, tmp_path)
    assert len(load_results(tmp_path)) == 3
    Image.new("RGB", (SIDE, SIDE), "red").save(data / "green/5.png")
    run(Colours(), data, Protocol(), tmp_path)
    assert [result.protocol.corruption for result in load_results(tmp_path)] == [None]


def test_the_settings_of_a_users_attack_keep_its_results_apart(tinted, tmp_path):
    for steps in (1, 2):
        run(
            Colours(),
            tinted,
            replace(PGD, attack=partial(attacks.bim, steps=steps), steps=None),
            tmp_path,
        )
    text = report(load_results(tmp_path))
    assert all(f"| function bim steps={steps} |" in text for steps in (1, 2))


def test_a_repeat_without_the_check_lifts_no_doubt(tinted, tmp_path):
    masked = Colours(front_end=Rounding())
    both = [run(masked, tinted, replace(PGD, check=check), tmp_path) for check in (True, False)]
    options = {"workers": 0, "progress": False, "device": "cpu"}
    transfer = evaluate_transfer(Colours(), [masked], tinted, PGD, tmp_path, **options)
    text = report([*both, *transfer.values()])
    for table in text.split("## Transfer"):
        assert f"{both[0].accuracy(0.01)} †" in table


def test_two_labellings_of_the_same_images_are_both_shown(tinted_folder, tmp_path):
    files = sorted(tinted_folder.glob("*/*.png"))
    labels = [file.parent.name for file in files]
    for name, column in {"true": labels, "noisy": labels[::-1]}.items():
        rows = [f"{file},{label}" for file, label in zip(files, column, strict=True)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,label", *rows]))
        run(Colours(), tmp_path / f"{name}.csv", Protocol(), tmp_path / "results")
    results = load_results(tmp_path / "results")
    assert len({result.accuracy() for result in results}) == 2
    assert all(str(result.accuracy()) in report(results).split("##")[0] for result in results)


def test_results_on_batches_lapse_with_their_labels(tinted_batch, tmp_path):
    images, labels = tinted_batch
    run(Colours(), [(images, labels)], PGD, tmp_path)
    run(Colours(), [(images[:5], labels[:5].flip(0))], Protocol(), tmp_path)
    assert len(load_results(tmp_path)) == 2
    run(Colours(), [(images, labels.flip(0))], Protocol(), tmp_path)
    assert [result.protocol.attack for result in load_results(tmp_path)] == [None, None]


def test_a_result_of_version_0_2_gives_way_to_a_new_one_of_its_name(tinted, tmp_path):
    old = Result.load(shutil.copy(STORED / "format_1.result.json", tmp_path))
    assert "Nothing shows that the images were held out" in report([old])
    new = run(Colours(), tinted, Protocol(), tmp_path, name=old.model["name"])
    assert [result.finished for result in load_results(tmp_path)] == [new.finished]
    assert "version 0.2 made it" in report([old, new])


class Counted(dict):
    reads = 0

    def __getitem__(self, name):
        Counted.reads += 1
        return super().__getitem__(name)


@pytest.mark.parametrize("surrogate", [None, {"name": "s", "digest": "0", "lineage": "named"}])
def test_a_reports_work_grows_with_its_results_and_not_their_pairs(surrogate):
    stored, reads = Result.load(STORED / "format_3.result.json"), []
    for count in (20, 80):
        results = [
            replace(
                stored,
                model=Counted(stored.model, name=f"model {n // 2}"),
                protocol=replace(stored.protocol, steps=1 + n % 2),
                surrogate=surrogate if n % 2 else None,
                finished=1.0 + n,
            )
            for n in range(count)
        ]
        Counted.reads = 0
        assert "Superseded" not in report(results)
        reads.append(Counted.reads)
    assert reads[1] <= 4.1 * reads[0]
