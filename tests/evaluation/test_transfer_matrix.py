import copy
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
from support.evaluation_toys import CLASSES, SIDE, Colours, classifier, columns, run
from torch import nn

from fovtransforms import PatchShuffle, attacks, datasets, models
from fovtransforms._utils.digests import derive_seed
from fovtransforms.cli.evaluate import main
from fovtransforms.evaluation import (
    Protocol,
    count_fixations,
    evaluate_transfer,
    fixation_maps,
    load_results,
    report,
    write_report,
)

RECIPE = Path(__file__).parents[2] / "recipes/evaluate.py"
PGD = Protocol(attack="pgd", budgets=(0.03,), steps=3)
PROBED = 4  # the images by which a model with its own code is known


def transfer(surrogate, targets, data, protocol, output, **options):
    defaults = {"workers": 0, "progress": False, "device": "cpu"}
    return evaluate_transfer(surrogate, targets, data, protocol, output, **defaults | options)


def falcon(ventral):
    model = models.Falcon(ventral, layers="4,M", width=8, size=40, cell=8, glimpse_size=8, steps=2)
    model.trained.fill_(True)
    return model.eval()


def gfnet():
    model = models.GFNet(classes=CLASSES, encoder="4,M", patch_size=16, width=8, size=SIDE)
    model.trained.fill_(True)
    return model.eval()


def seeds(samples):
    return [derive_seed(0, id) for id in samples.ids.tolist()]


@pytest.fixture
def calls(monkeypatch):
    """The images that each `Colours` has seen, by its scale. Scale 5 fails at `calls.limit`."""

    class Calls(Counter):
        limit = None

    seen, forward = Calls(), Colours.forward

    def counted(model, images):
        if model.scale == 5 and seen[5] == seen.limit:
            raise KeyboardInterrupt
        seen[model.scale] += len(images)
        return forward(model, images)

    monkeypatch.setattr(Colours, "forward", counted)
    return seen


def test_five_targets_cost_one_attack_and_five_forward_passes(tinted, tmp_path, calls):
    targets, count = {str(scale): Colours(scale) for scale in range(1, 6)}, len(tinted)
    transfer(Colours(), targets, tinted, PGD, tmp_path, batch_size=5)
    each = PROBED + 2 * count  # clean, then attacked
    assert calls == {30: PROBED + PGD.steps * count} | dict.fromkeys(range(1, 6), each)


def test_a_new_target_repeats_the_attack_but_not_the_other_targets(tinted, tmp_path):
    surrogate, old, new = (classifier("none") for _ in range(3))
    transfer(surrogate, {"old": old}, tinted, PGD, tmp_path)
    results = transfer(surrogate, {"old": old, "new": new}, tinted, PGD, tmp_path)
    assert results["old"].reused == {"clean": 24, "pgd linf 0.03": 24}
    assert results["new"].reused == {}
    assert not transfer(new, {"old": old}, tinted, PGD, tmp_path)["old"].reused.get("pgd linf 0.03")


def test_an_edited_surrogate_is_attacked_afresh(tinted, tmp_path):
    target = classifier("none")
    for scale in (1, -1):
        result = transfer(Colours(scale), {"it": target}, tinted, PGD, tmp_path, name="mine")["it"]
    assert result.reused == {"clean": 24}
    assert [columns(stored) for stored in load_results(tmp_path)] == [columns(result)]


def test_a_stopped_matrix_resumes(tinted, tmp_path, calls):
    targets = {"first": Colours(4), "second": Colours(5)}
    expected = transfer(Colours(), targets, tinted, PGD, tmp_path / "whole", batch_size=5)
    calls.clear()
    calls.limit = PROBED + 2 * 10
    with pytest.raises(KeyboardInterrupt):
        transfer(Colours(), targets, tinted, PGD, tmp_path, batch_size=5)
    calls.clear()
    calls.limit = None
    resumed = transfer(Colours(), targets, tinted, PGD, tmp_path, batch_size=8)
    assert calls == {30: PROBED + PGD.steps * 14, 4: PROBED + 2 * 14, 5: PROBED + 2 * 14}
    assert [*map(columns, resumed.values())] == [*map(columns, expected.values())]


def test_every_kind_of_target_scores_the_surrogates_images(tinted, tinted_batch, tmp_path, device):
    (images, labels), surrogate = tinted_batch, classifier("none")
    targets = {"falcon": falcon(classifier("none")), "gfnet": gfnet(), "rblur": classifier()}
    targets["itself"] = surrogate
    results = transfer(surrogate, targets, tinted, PGD, tmp_path, device=device)
    attacked = attacks.pgd(surrogate, images, labels, 0.03, 3, seeds=seeds(tinted))
    slips = 0 if device == "cpu" else 2  # A GPU's rounding can flip a gradient's sign.
    for name, target in targets.items():
        for eps, shown in {0: images, 0.03: attacked}.items():
            found = results[name].at(eps)["prediction"]
            assert (found != target(shown).argmax(1).numpy()).sum() <= slips
        assert results[name].attacked[0.03]["distance"] == pytest.approx(0.03, abs=1e-6)
    bound = targets["falcon"].predict(attacked).any_bound(labels).numpy()
    assert (results["falcon"].attacked[0.03]["any_correct"] != bound).sum() <= slips

    stored = {result.model["name"]: result for result in load_results(tmp_path)}
    assert stored["falcon"].any_bound(0.03) == results["falcon"].any_bound(0.03)
    text = report(list(stored.values()))
    assert "`falcon`, Any (a bound)" in text
    assert "`itself`, the surrogate itself" in text
    assert "not robustness" in text
    with pytest.raises(ValueError, match="Only a FALcon"):
        results["gfnet"].any_bound()


def test_top_any_and_fixation_counts_of_every_ventral_share_one_search(
    tinted, tinted_batch, tmp_path, monkeypatch
):
    (images, labels), first = (part[::3] for part in tinted_batch), falcon(Colours())
    tinted = tinted.select(slice(None, None, 3))
    targets = {"first": first, "second": first.with_ventral(classifier("none"))}
    targets["another dorsal"] = falcon(Colours())
    searches, search = [], models.active.falcon.search
    monkeypatch.setattr(
        models.active.falcon, "search", lambda *given: searches.append(1) or search(*given)
    )
    results = transfer(Colours(), targets, tinted, replace(PGD, diagnostics=True), tmp_path)
    assert len(searches) == 2 + 2 * 2  # two probes of Colours, then two dorsal networks twice
    for name, model in targets.items():
        records, seen = results[name].records, model.predict(images)
        counts = count_fixations(fixation_maps(model, images, labels))
        assert records["potential_points"].mean() == counts.potential > 0
        assert records["right_points"].mean() == counts.right
        assert records["confidence"] == pytest.approx(seen.confidences[:, 0].numpy())


def test_a_falcons_result_from_before_any_is_not_reported_twice(tinted, tmp_path):
    protocol = replace(PGD, steps=1, check=False)
    result = run(falcon(Colours()), tinted.select(slice(2)), protocol, tmp_path)
    older = replace(result, records={k: v for k, v in result.records.items() if k != "any_correct"})
    text = write_report([older, result], tmp_path).read_text(encoding="utf-8")
    assert text.count("### PGD-1") == text.count("Any, an upper bound") == 1


def test_a_defence_that_hooks_a_falcon_is_not_skipped(tinted, tmp_path):
    model = falcon(Colours())
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].roll(1, 1))
    assert run(model, tinted.select(slice(6, None, 8)), Protocol(), tmp_path).accuracy().value == 0


def test_targets_keep_their_own_labels_and_sizes(tinted, tmp_path):
    class Backwards(nn.Module):
        size, classes = 20, ("mauve", *reversed(CLASSES))

        def forward(self, images):
            assert images.shape[2:] == (20, 20)
            return nn.functional.pad(images.mean((2, 3)), (1, 0))

    results = transfer(Colours(), [Colours(), Backwards()], tinted, PGD, tmp_path)
    plain, backwards = (results[name].attacked[0.03] for name in ("Colours", "Backwards"))
    assert backwards["label"].tolist() == (3 - plain["label"]).tolist()
    assert backwards["correct"].tolist() == plain["correct"].tolist()
    assert 0 < plain["correct"].sum() < results["Colours"].records["correct"].sum()


def test_distorted_sets_are_not_cropped_a_second_time(tinted, tmp_path):
    model, protocol = Colours(), Protocol(diagnostics=True)
    shuffled = datasets.distort(tinted, PatchShuffle(), size=SIDE)
    datasets.write_distorted(tinted, tmp_path / "set", PatchShuffle(), size=SIDE, workers=0)
    whole = torch.stack([torch.from_numpy(shuffled.store.pixels(id)) for id in tinted.ids])
    expected = model(whole.permute(0, 3, 1, 2) / 255).softmax(1).amax(1).tolist()
    model.preset = "margin"
    for result in [
        run(model, shuffled, protocol, tmp_path / "lazy"),
        run(model, tmp_path / "set", protocol, tmp_path / "written"),
        *transfer(
            model, [model], tmp_path / "set", replace(PGD, diagnostics=True), tmp_path / "matrix"
        ).values(),
    ]:
        assert result.records["confidence"] == pytest.approx(expected, abs=1e-5)


def test_a_random_targets_draws_do_not_depend_on_the_others(tinted, tmp_path):
    def noisy(scale):
        model = Colours(scale)
        model.register_forward_hook(lambda _, __, logits: logits + torch.randn_like(logits))
        return model

    alone = transfer(Colours(), {"it": noisy(1)}, tinted, PGD, tmp_path / "alone")
    second = transfer(Colours(), {"other": noisy(2), "it": noisy(1)}, tinted, PGD, tmp_path)
    assert columns(alone["it"]) == columns(second["it"])


@pytest.mark.parametrize("first", [False, True])
def test_downsampling_follows_or_precedes_the_attack(first, tinted, tinted_batch, tmp_path):
    def shrink(images):
        return nn.functional.interpolate(images, 16, mode="bicubic", align_corners=True).clamp(0, 1)

    (images, labels), surrogate = tinted_batch, classifier("none")
    targets = {"passive": classifier("none"), "gfnet": gfnet()}
    protocol = replace(PGD, downsample=16, downsample_first=first, diagnostics=True)
    results = transfer(surrogate, targets, tinted, protocol, tmp_path)
    start = shrink(images) if first else images
    attacked = attacks.pgd(surrogate, start, labels, 0.03, 3, seeds=seeds(tinted))
    for eps, full in {0: start, 0.03: attacked}.items():
        # GFNet's glance is its downsampling.
        for name, shown in {"passive": full if first else shrink(full), "gfnet": full}.items():
            expected = targets[name](shown).softmax(1).amax(1).tolist()
            assert results[name].at(eps)["confidence"] == pytest.approx(expected, abs=1e-6)
    assert results["gfnet"].protocol.downsample == (16 if first else None)


@pytest.mark.parametrize("attack", ["bim", "mim", "vmi", "ti_fgsm", "pi_fgsm", "apgd", "tgr"])
def test_each_attack_runs_at_its_papers_budget(attack, tinted, tinted_batch, tmp_path):
    (images, labels), surrogate = (part[4::8] for part in tinted_batch), Colours()
    if attack == "tgr":
        surrogate = timm.models.VisionTransformer(SIDE, num_classes=3, embed_dim=12, depth=1)
        surrogate = nn.Sequential(surrogate)  # which takes [0, 1] images
    samples, eps = tinted.select(slice(4, None, 8)), (16 if attack == "tgr" else 8) / 255
    protocol = Protocol(attack=attack, size=SIDE, diagnostics=True)
    [result] = transfer(surrogate, [Colours()], samples, protocol, tmp_path).values()
    assert (result.protocol.budgets, result.protocol.steps) == ((eps,), 10)

    torch.manual_seed(derive_seed(seeds(samples)[0], "model"))
    options = {"last_mistake": True, "seeds": seeds(samples)} if attack == "apgd" else {}
    found = getattr(attacks, attack)(surrogate, images, labels, eps, 10, **options)
    expected = Colours()(found).softmax(1).amax(1).tolist()
    assert result.attacked[eps]["confidence"] == pytest.approx(expected)
    assert result.attacked[eps]["distance"].max() > 0


def test_lgv_takes_a_folder_or_a_list_and_knows_every_snapshot(tinted, tmp_path):
    snapshots, folder = [classifier("none") for _ in range(3)], tmp_path / "snapshots"
    folder.mkdir()
    for index, snapshot in enumerate(snapshots):
        models.save(snapshot, folder / f"{index}.pt")

    def result(surrogate):
        protocol = Protocol(attack="lgv_bim", steps=3, size=40, diagnostics=True)
        few = tinted.select(slice(3))
        return transfer(surrogate, [Colours()], few, protocol, tmp_path)["Colours"]

    stored = result(folder)
    assert columns(stored) == columns(result(snapshots))
    assert stored.attacked[4 / 255]["distance"] == pytest.approx(4 / 255, abs=1e-6)
    models.save(classifier("none"), folder / "2.pt")
    assert columns(result(folder)) != columns(stored)


def test_mistakes_are_refused(tinted, tmp_path):
    for surrogate, targets, protocol, reason in [
        (Colours(), [Colours()], Protocol(), "must be one of"),
        (Colours(), [], PGD, "at least one"),
        (Colours(), Colours(), PGD, "a list or a dict"),
        (Colours(), [Colours(), Colours(2)], PGD, "same name"),
        (Colours(), [Colours()], replace(PGD, attack="mim", norm="l2"), "cannot take norm=l2"),
        (Colours(), [Colours()], replace(PGD, attack="lgv_pgd"), "folder of snapshots"),
        ([Colours()], [Colours()], PGD, "Only LGV"),
        (Colours(), [Colours()], replace(PGD, downsample=64), "cannot be downsampled"),
    ]:
        with pytest.raises(ValueError, match=reason):
            transfer(surrogate, targets, tinted, protocol, tmp_path)
    with pytest.raises(ValueError, match="evaluate_transfer"):
        run(Colours(), tinted, replace(PGD, attack="mim"), tmp_path)


@pytest.fixture
def flags(tinted_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain = classifier("none")
    saved = {"plain": plain, "other": classifier("none"), "falcon": falcon(copy.deepcopy(plain))}
    for name, model in (saved | {"gfnet": gfnet()}).items():
        models.save(model, name)
    more = "--surrogate plain --transfer pgd vmi --steps 2 --workers 0 --device cpu --no-check"
    return ["other", "falcon+other", "gfnet", "--data", str(tinted_folder), *more.split()]


def test_the_command_puts_the_adaptive_attack_beside_the_matrix(flags, capsys):
    main(argv=[*flags, "--images", "6", "--output", "out"])
    white_box = {r.model["name"]: r for r in load_results("out") if not r.surrogate}
    assert white_box.keys() == {"falcon+other", "gfnet"}
    for text in (capsys.readouterr().out, Path("out/report.md").read_text(encoding="utf-8")):
        lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
        rows = {line[0]: line[1:] for line in lines if line}
        assert rows["Target"] == [
            "Clean",
            "PGD-2, L∞ 8/255",
            "VMI-2, L∞ 8/255",
            "White-box: Adaptive-2, L∞ 8/255",
        ]
        for name, result in white_box.items():
            assert rows[f"`{name}`"][-1] == str(result.accuracy(8 / 255))
        bound = white_box["falcon+other"].any_bound(8 / 255)
        assert rows["`falcon+other`, Any (a bound)"][-1] == str(bound)
        assert rows["`other`"][-1] == ""


def test_the_adaptive_attack_lowers_any_and_is_named_only_where_it_acts(
    tinted, tinted_batch, tmp_path
):
    (images, labels), model = (part[::3] for part in tinted_batch), falcon(Colours())
    tinted = tinted.select(slice(None, None, 3))
    protocol = Protocol(attack="adaptive", budgets=(0.03,), steps=2, size=SIDE, check=False)
    result = run(model, tinted, protocol, tmp_path)
    seen = model.predict(attacks.adaptive(model, images, labels, 0.03, 2, seeds=seeds(tinted)))
    assert result.attacked[0.03]["any_correct"].tolist() == seen.any_bound(labels).tolist()
    assert result.accuracy(0.03).value <= result.any_bound(0.03).value < result.any_bound().value
    assert run(Colours(), tinted, protocol, tmp_path).protocol.attack == "apgd"
    top_alone = run(model, tinted.select(slice(3)), replace(protocol, attack="pgd"), tmp_path)
    assert "any_correct" not in top_alone.attacked[0.03]


def test_the_adaptive_attack_reaches_models_behind_a_resize_and_ignores_eot(tinted, tmp_path):
    few = tinted.select(slice(7, None, 8))
    protocol = Protocol(attack="adaptive", budgets=(0.03,), steps=2, eot=3, size=40, check=False)
    assert run(gfnet(), few, protocol, tmp_path).protocol.attack == "adaptive"
    result = run(falcon(Colours()), few, replace(protocol, downsample=16), tmp_path)
    assert (result.protocol.attack, result.protocol.eot) == ("adaptive", 1)
    assert result.attacked[0.03]["distance"] == pytest.approx(0.03, abs=1e-6)
    assert result.any_bound(0.03).value <= result.any_bound().value


@pytest.mark.slow
def test_one_and_two_ranks_agree_on_the_matrix(flags):
    flags += ["--images", "21", "--batch-size", "4", "--output"]
    main(argv=[*flags, "one"])
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run([*launch, RECIPE, *flags, "two"], check=True, timeout=600)
    one, two = map(load_results, ("one", "two"))
    assert len(one) == 8
    assert list(map(columns, one)) == list(map(columns, two))
