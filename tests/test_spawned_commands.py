"""The commands without fork and with few open files, as on macOS."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.training_jobs import assert_same_run, flags, train_here, write_images

LAUNCHER = Path(__file__).parent / "support" / "like_macos.py"
TRAINING = "--epochs 1 --batch-size 32"


@pytest.mark.slow
def test_the_commands_run_with_spawned_workers(tmp_path):
    write_images(tmp_path / "photos", train=80)
    commands = (
        "pack photos packed --shard-size 1 --workers 1",  # more shards than may be open
        f"train {shlex.join(flags('packed', 'run', TRAINING))} --workers 1",
        "evaluate run --data packed --output results --device cpu --workers 1",
        "predict run photos/val --device cpu",
        "foveate photos/val -o foveated",
    )
    job = subprocess.run(
        [sys.executable, LAUNCHER, *commands], cwd=tmp_path, capture_output=True, text=True
    )
    assert job.returncode == 0, job.stderr[-4000:]

    train_here(tmp_path / "packed", tmp_path / "without_workers", TRAINING)
    assert_same_run(tmp_path / "run", tmp_path / "without_workers")
    predictions = [line.split("\t") for line in job.stdout.splitlines() if "\t" in line]
    right = sum(Path(file).parent.name == name for file, name, _ in predictions)
    assert len(predictions) == 12
    assert f"Clean: {100 * right / 12:.1f}" in job.stdout
    assert len(list(tmp_path.glob("foveated/*/*"))) == 12
