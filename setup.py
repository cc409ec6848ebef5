"""Builds the core: the CPU library always, and the CUDA library wherever nvcc is found.

The compilers are called directly, on torch's stable headers. Unlike torch's BuildExtension, that
needs no GPU, no CUDA build of torch, and no match between the CUDA versions of torch and nvcc.
"""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CPP = Path("cpp")
CPU_LIBRARY, CUDA_LIBRARY = "fovtransforms.core._cpu", "fovtransforms.core._cuda"
CXX = shlex.split(os.environ.get("CXX", "c++"))
CXXFLAGS = shlex.split(os.environ.get("CXXFLAGS", ""))

# Narrowest first: the linker keeps the first copy of an inline function, and every CPU must run it.
BASELINE = {"baseline": "-DFOV_LANES=4"}  # SSE2 or NEON
X86_INSTRUCTION_SETS = BASELINE | {
    "avx2": "-DFOV_LANES=8 -mavx2 -mfma -mf16c",
    "avx512": "-DFOV_LANES=16 -march=skylake-avx512 -mprefer-vector-width=512",
}

# Turing to Blackwell. Code for x.0 runs on every x.y.
GPU_ARCHITECTURES = ("75", "80", "90", "100", "120")


def find_nvcc() -> str | None:
    if os.environ.get("FOVTRANSFORMS_CUDA") == "0":
        return None
    home = os.environ.get("CUDA_HOME")
    return shutil.which(f"{home}/bin/nvcc" if home else "nvcc") or shutil.which(
        "/usr/local/cuda/bin/nvcc"
    )


def gpu_targets(nvcc: str) -> list[str]:
    """Machine code for each architecture, and PTX for the newest, which later GPUs compile."""
    asked = re.findall(r"(\d+)\.(\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    numbers = [major + minor for major, minor in asked]
    numbers = numbers or [number for number in GPU_ARCHITECTURES if f"sm_{number}" in known]
    newest = max(numbers, key=int)
    return [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers] + [
        f"-gencode=arch=compute_{newest},code=compute_{newest}"
    ]


def torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    assert spec is not None and spec.origin is not None, "building needs torch"  # noqa: PT018
    return Path(spec.origin).parent


def run(command: Sequence[object]) -> None:
    subprocess.run([str(word) for word in command], check=True)


def predefined_macros() -> set[str]:
    """They tell which system and CPU the compiler builds for, which need not be this machine's."""
    listing = subprocess.check_output([*CXX, "-dM", "-E", "-xc++", "-"], input="", text=True)
    return set(re.findall(r"#define (\w+)", listing))


def common_flags() -> list[str]:
    target = "-DTORCH_TARGET_VERSION=0x020b000000000000"
    return ["-std=c++17", "-O3", f"-I{CPP}", "-isystem", f"{torch_folder()}/include", target]


class BuildCore(build_ext):
    def get_ext_filename(self, name: str) -> str:
        # The libraries hold no Python symbols, so their names carry no Python version.
        return f"{Path(*name.split('.'))}.so"

    def run(self) -> None:
        super().run()
        if not self.inplace:
            # Python started in a clone imports that folder, and not the installed copy.
            self.copy_extensions_to_source()

    def build_extensions(self) -> None:
        if self.editable_mode:  # pip's folder is temporary, and would recompile everything
            self.build_temp = "build/objects"
        cpu = Path(self.get_ext_fullpath(CPU_LIBRARY))
        cpu.parent.mkdir(parents=True, exist_ok=True)
        self.build_cpu(cpu)
        if nvcc := find_nvcc():
            self.build_cuda(nvcc, Path(self.get_ext_fullpath(CUDA_LIBRARY)), cpu)

    def build_cpu(self, library: Path) -> None:
        macros = predefined_macros()
        command = [*CXX, *common_flags(), "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra"]
        if "__clang__" in macros:  # `a & b ? x : y` is how vectors choose
            command.append("-Wno-bitwise-conditional-parentheses")
        command += CXXFLAGS
        # Fused multiply-adds, the default on arm64, would make the tables differ between machines.
        host = [*command, "-ffp-contract=off"]
        units = [("host", host, source) for source in sources("*.cpp", "operators/*.cpp")]
        # Vectors wider than a register pass only between inlined functions, so no ABI is at stake.
        tuning = ["-fno-math-errno", "-ffp-contract=fast", "-Wno-psabi"]
        for name, flags in (X86_INSTRUCTION_SETS if "__x86_64__" in macros else BASELINE).items():
            kernel_command = [*command, *tuning, f"-DFOV_ISA={name}", *flags.split()]
            units += [(name, kernel_command, source) for source in sources("cpu/*.cpp")]
        link = [*CXX, "-shared", "-o", library]
        if "__APPLE__" in macros:
            link += [f"-Wl,-install_name,@rpath/{library.name}"]
            link += ["-Wl,-rpath,@loader_path/../../torch/lib"]
        else:
            link += [f"-Wl,-soname,{library.name}"]
        run([*link, *self.compile(units), f"-L{torch_folder()}/lib", "-ltorch_cpu"])

    def build_cuda(self, nvcc: str, library: Path, cpu: Path) -> None:
        command = [nvcc, *common_flags(), *gpu_targets(nvcc), "-DUSE_CUDA"]
        command += ["-Xcompiler=-fPIC,-fvisibility=hidden"]
        objects = self.compile([("cuda", command, source) for source in sources("cuda/*.cu")])
        # A CPU build of torch has no libtorch_cuda to link with, and only its name is needed.
        stub = Path(self.build_temp, "libtorch_cuda.so")
        run([*CXX, "-shared", "-xc++", os.devnull, f"-Wl,-soname,{stub.name}", "-o", stub])
        link = [nvcc, *gpu_targets(nvcc), "-shared", "-Xlinker=--no-as-needed,-rpath,'$ORIGIN'"]
        needed = [f"-L{cpu.parent}", f"-l:{cpu.name}", f"-L{stub.parent}", "-ltorch_cuda"]
        run([*link, "-o", library, *objects, *needed, f"-L{torch_folder()}/lib", "-ltorch_cpu"])

    def compile(self, units: list[tuple[str, list[str], Path]]) -> list[Path]:
        """Compile each (variant, command, source) in parallel, unless its object is up to date."""

        def compile_unit(variant: str, command: list[str], source: Path) -> Path:
            target = Path(self.build_temp, variant, f"{source.stem}.o")
            record = target.with_suffix(".command")
            inputs = [source, *source.parent.glob("*.h"), *sources("common/*.h")]
            if not (
                record.exists()
                and record.read_text() == shlex.join(command)
                and all(path.stat().st_mtime < record.stat().st_mtime for path in inputs)
            ):
                target.parent.mkdir(parents=True, exist_ok=True)
                run([*command, "-c", source, "-o", target])
                record.write_text(shlex.join(command))
            return target

        with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS", os.cpu_count() or 1))) as pool:
            return list(pool.map(lambda unit: compile_unit(*unit), units))


def sources(*patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in sorted(CPP.glob(pattern))]


libraries = [CPU_LIBRARY, CUDA_LIBRARY] if find_nvcc() else [CPU_LIBRARY]
setup(
    ext_modules=[Extension(name, sources=[], py_limited_api=True) for name in libraries],
    cmdclass={"build_ext": BuildCore},
)
