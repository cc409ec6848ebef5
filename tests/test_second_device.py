"""The CUDA branches, on a stand-in for a GPU that needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
# The kernels have their emulation, and the stand-in cannot be compiled or exported.
PARTS = "active", "attacks", "datasets", "evaluation", "gaze", "models", "training"

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU runs those branches")


def run_on_second_device(*paths):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "second_device.plugin", "-m", "not slow"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    job = subprocess.run(
        [*command, *paths], cwd=ROOT, env=environment, capture_output=True, text=True, check=False
    )
    assert job.returncode == 0, job.stdout[-20_000:] + job.stderr[-2_000:]


def test_nothing_waits_or_strays():
    run_on_second_device("tests/second_device/checks.py")


@pytest.mark.slow
def test_the_tests_that_take_a_device():
    run_on_second_device(*(f"tests/{part}" for part in PARTS))
