"""Reruns the kernels' tests under sanitizers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's runtimes"),
]


def rerun(selection, *prefix, **environment):
    tests = Path(__file__).parent, "-q", "-x", "-s", "-m", "not slow", "-k", selection
    done = subprocess.run(
        [*prefix, sys.executable, "-m", "pytest", *tests],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]


def runtimes(*names):
    paths = (
        subprocess.check_output(["c++", f"-print-file-name=lib{name}.so"], text=True)
        for name in names
    )
    return " ".join(path.strip() for path in paths)


def test_kernels_stay_in_bounds():
    rerun(
        "(cuda-on-host or sixteen-lanes) and (twin or bad or huge or composite or radius)",
        SANITIZE="address,undefined,float-cast-overflow",
        LD_PRELOAD=runtimes("asan", "stdc++"),
        ASAN_OPTIONS="detect_leaks=0:protect_shadow_gap=0",
    )


def test_cuda_blocks_have_no_races():
    rerun(
        "cuda-on-host and (radius or twice or (bad and raise))",
        SANITIZE="thread",
        LD_PRELOAD=runtimes("tsan"),
        OMP_NUM_THREADS="1",
    )


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer(gpu, tool):
    prefix = (
        "compute-sanitizer",
        "--tool",
        tool,
        "--kernel-name",
        "kns=fov",
        "--error-exitcode",
        "1",
    )
    selection = (
        "cuda and not host and not opcheck and (adjoint or bad or huge or parts or fuses or finite)"
    )
    rerun(selection, *prefix, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
