"""The tutorial's own commands and examples, unchanged, with the real pretrained network."""

from pathlib import Path

import torch
from manual import tutorial

from fovtransforms import evaluation, models


def test_the_tutorial_runs_and_shows_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    session = tutorial.follow()
    printed = capsys.readouterr().out

    assert all(Path(picture).exists() for picture in tutorial.PICTURES)
    plain, labels = session["plain"], session["labels"]
    before, after = (plain(session[name]).argmax(1) == labels for name in ("images", "attacked"))
    assert before.sum() > after.sum()

    results = evaluation.load_results("results")
    assert len(results) == 2
    for result in results:
        clean, attacked = result.accuracy(), result.accuracy(8 / 255)
        assert clean.images == len(session["held_out"])
        assert attacked.value < 0.75 < clean.value

    assert "new.jpg\tshuttle\t" in printed
    assert printed.endswith("shuttle\n")
    model = session["rblur"]
    ours = model(models.prepare_images(model, ["new.jpg"]))
    torch.testing.assert_close(torch.from_numpy(session["logits"]), ours, atol=0.05, rtol=0)
