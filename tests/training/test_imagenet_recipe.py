import json
import subprocess
from statistics import mean

import pytest
from support.training_jobs import records, torchrun

from fovtransforms import datasets, models

PACKS = [pytest.param(name, marks=pytest.mark.slow) for name in ("webdataset", "ffcv")]


@pytest.mark.parametrize("format", ["folder", *PACKS])
def test_two_ranks_learn_from_each_format(four_colours, tmp_path, format):
    data, run = four_colours, tmp_path / "run"
    if format != "folder":
        pytest.importorskip(format)
        data = tmp_path / "packed"
        datasets.pack(four_colours, data, format=format, workers=0)
    small = "--backbone xresnet-10-0.25 --size 32 --batch-size 16 --epochs 25 --workers 0"
    arguments = ["--data", data, "--output", run, "--device", "cpu", *small.split()]
    job = subprocess.run(torchrun("imagenet_rblur.py", arguments), capture_output=True, timeout=600)
    assert job.returncode == 0, job.stderr.decode()

    assert records(run, "start")[0]["ranks"] == 2
    losses = [record["loss"] for record in records(run, "train")]
    assert len(losses) == 50
    assert mean(losses[-5:]) < mean(losses[:5]) / 3
    assert json.loads((run / "results.json").read_text())["last"]["test"]["accuracy"] >= 0.75
    config = models.load(run).config
    assert (config.front_end, config.noise_std, len(config.classes)) == ("rblur", 0.125, 1000)
