"""The package outside this checkout and outside Python."""

import os
import re
import shutil
import site
import subprocess
import sys
from pathlib import Path

import PIL.Image
import pytest
import torch

from fovtransforms import RBlur, core, demo

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def test_import_loads_no_other_package():
    script = """
import sys, numpy, PIL.Image, torch, torchvision.transforms.v2
packages = lambda: {name.split(".")[0] for name in sys.modules} - sys.stdlib_module_names
before = packages()
import fovtransforms
print(*packages() - before)
"""
    assert run(sys.executable, "-c", script).split() == ["fovtransforms"]


def test_a_cpp_program_runs_a_saved_module(tmp_path):
    libtorch, program = Path(torch.__file__).parent, tmp_path / "run_module"
    libraries = f"-L{libtorch}/lib", f"-Wl,-rpath,{libtorch}/lib", "-ltorch_cpu", "-lc10", "-ldl"
    source = ROOT / "cpp" / "example" / "run_module.cpp"
    run("c++", "-std=c++20", source, f"-I{libtorch}/include", *libraries, "-o", program)
    assert not re.search(rb"lib(torch_)?python", program.read_bytes())

    transform, image = RBlur((70, 50), 2, noise_seed=1), demo.photograph().crop((0, 0, 201, 150))
    torch.jit.script(transform).save(tmp_path / "rblur.pt")
    image.save(tmp_path / "in.ppm")
    run(program, core.CPU_LIBRARY, "rblur.pt", "in.ppm", "out.ppm", cwd=tmp_path)
    with PIL.Image.open(tmp_path / "out.ppm") as result:
        assert result.tobytes() == transform(image).tobytes()


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_runs_the_demo(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info")
    )
    environment = os.environ | {"FOVTRANSFORMS_CUDA": "0"}
    run(sys.executable, "-m", "build", "--no-isolation", source, env=environment)
    (wheel,) = source.glob("dist/*-cp310-abi3-*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, wheel)

    # -S leaves out the editable install.
    environment["PYTHONPATH"] = os.pathsep.join([str(target), *site.getsitepackages()])
    command = sys.executable, "-S", target / "bin" / "fovtransforms"
    report = run(*command, "info", env=environment, cwd=tmp_path)
    assert f"from {target}/fovtransforms/core/_cpu.so" in report
    assert "CUDA kernels: not loaded" in report
    assert "native" in run(*command, "demo", env=environment, cwd=tmp_path)
    assert (tmp_path / "demo.png").exists()
    assert (target / "fovtransforms" / "py.typed").exists()
