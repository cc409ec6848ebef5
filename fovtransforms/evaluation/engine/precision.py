"""The precision of a model's passes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..protocol import Precision

_HALVES = {"bfloat16": torch.bfloat16, "float16": torch.float16}


@contextmanager
def computing_in(precision: Precision, device: torch.device) -> Iterator[None]:
    """Compute in exactly this precision. Left to itself, a GPU convolves float32 in TF32."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    before = cudnn.conv.fp32_precision == "tf32", matmul.fp32_precision == "tf32"
    cudnn.allow_tf32 = matmul.allow_tf32 = precision != "float32"
    try:
        with torch.autocast(device.type, _HALVES.get(precision), enabled=precision in _HALVES):
            yield
    finally:
        cudnn.allow_tf32, matmul.allow_tf32 = before
