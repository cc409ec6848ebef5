"""Builds kernels that this machine cannot run as shipped, in a form that it can."""

import hashlib
import os
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from filelock import FileLock

from fovtransforms import core

HERE = Path(__file__).parent
CPP = HERE.parent.parent / "cpp"
TORCH = Path(torch.__file__).parent
OWN_CPU = ["-march=native"] if platform.machine() == "x86_64" else []

# Sources and flags. This folder comes first on the include path, so its cuda/runtime.h wins.
VARIANTS = {
    "cuda-on-host": (sorted(CPP.glob("cuda/*.cu")), ["-pthread", "-Wno-unknown-pragmas"]),
    "sixteen-lanes": (
        [*sorted(CPP.glob("cpu/*.cpp")), HERE / "sixteen_lanes.cpp"],
        ["-DFOV_ISA=sixteen_lanes", "-DFOV_LANES=16", *OWN_CPU, "-Wno-psabi"],
    ),
}


def build(name):
    """The variant's library, rebuilt if a source has changed. Set SANITIZE for -fsanitize."""
    sources, flags = VARIANTS[name]
    flags = [*flags, "-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden"]
    if sanitizers := os.environ.get("SANITIZE"):
        flags += ["-g1", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    flags += [f"-I{HERE}", f"-I{CPP}", "-isystem", f"{TORCH}/include"]
    inputs = [*sources, *sorted([*CPP.rglob("*.h"), *HERE.rglob("*.h")])]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, inputs)) + str(flags).encode())
    library = CPP.parent / "build" / "emulation" / digest.hexdigest()[:16] / f"{name}.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(library.with_suffix(".lock")):  # Several test processes may ask at once.
        if not library.exists():
            _compile(sources, flags, library)
    return library


def _compile(sources, flags, library):
    def compile_one(source):
        target = library.with_name(f"{source.stem}.o")
        subprocess.run(["c++", *flags, "-xc++", "-c", source, "-o", target], check=True)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, sources))
    needed = core.CPU_LIBRARY, f"-L{TORCH}/lib", "-ltorch_cpu"
    subprocess.run(["c++", *flags, "-shared", *objects, *needed, "-o", library], check=True)
