from typing import NamedTuple

import emulation
import pytest
import torch
from hypothesis import HealthCheck, settings

from fovtransforms import core

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=500)
settings.load_profile("seeded")

THREADS = torch.get_num_threads()
NATIVE = core.cpu_kernels()
NEEDS_GPU = pytest.mark.skipif(
    not torch.cuda.is_available() or core.cuda_problem is not None, reason="needs a GPU"
)
CUDA = pytest.param("cuda", marks=NEEDS_GPU)


def pytest_ignore_collect(collection_path):
    """Looking for doctests would import the helpers, and some act as they are imported."""
    if collection_path.suffix == ".py" and not collection_path.name.startswith("test_"):
        return True
    return None


class Backend(NamedTuple):
    device: str
    reads_values: bool  # whether a bad value raises, where a GPU would write NaN


@pytest.fixture(params=[*NATIVE, *emulation.VARIANTS, CUDA])
def backend(request):
    """Each set of kernels in turn."""
    name = request.param
    if name in emulation.VARIANTS and name not in core.cpu_kernels():
        torch.ops.load_library(emulation.build(name))
    if name != "cuda":
        torch.ops.fovtransforms.use_cpu_kernels(name)
    yield Backend("cuda" if name == "cuda" else "cpu", not name.startswith("cuda"))
    torch.ops.fovtransforms.use_cpu_kernels(NATIVE[0])


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture(params=[CUDA])
def gpu(request):
    return request.param


@pytest.fixture(autouse=True)
def _same_start():
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)  # FFCV changes it for the process, and it affects rounding.
