"""A user's own front end and attack go through training, loading and evaluation."""

import runpy
from pathlib import Path

import torch
from support.training_jobs import flags, train_apart

from fovtransforms import datasets, evaluation, models
from fovtransforms.models.front_ends import FRONT_ENDS

DEFENCE = Path(__file__).with_name("own_defence.py")


def test_a_front_end_and_an_attack_in_under_30_lines(four_colours, tmp_path, monkeypatch):
    assert len(DEFENCE.read_text().splitlines()) < 30
    run, own = tmp_path / "run", "--method learnt-blur --front-end-options width=5 --epochs 8"
    outcomes = train_apart([*flags(four_colours, run, own), "--import", str(DEFENCE)], ranks=2)
    assert [code for code, _ in outcomes] == [0, 0], outcomes

    monkeypatch.setattr(FRONT_ENDS, "_builders", dict(FRONT_ENDS._builders))
    attack = runpy.run_path(DEFENCE)["sign_step"]
    model = models.load(run / "last.pt")
    assert model.front_end.weight.shape == (3, 1, 5, 5)
    assert model.front_end.weight.std() > 1e-3  # It began flat.

    protocol = evaluation.Protocol(attack=attack, budgets=(0.4,), check=False)
    job = {"device": "cpu", "workers": 0, "progress": False}
    result = evaluation.evaluate(
        run / "last.pt", four_colours, protocol, tmp_path / "results", **job
    )
    ((images, labels),) = datasets.make_loader(
        four_colours, batch_size=99, train=False, size=16, workers=0
    )
    with torch.enable_grad():
        expected = model(attack(model, images / 255, labels, 0.4)).argmax(1) == labels
    assert result.accuracy().value >= 0.75
    assert result.accuracy(0.4).value == expected.float().mean() < result.accuracy().value
