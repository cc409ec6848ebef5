"""How a classifier is written to, and run from, each format that holds a whole graph."""

import contextlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._utils.extras import require
from ..core import use_twins

Run = Callable[[Tensor], Tensor]

_FACTS = "fovtransforms"  # the name under which a file holds its classes and its crop, as JSON
_MOST_ONNX_BYTES = 2_000_000_000  # protobuf's limit for one file


class GraphFormat(NamedTuple):
    name: str
    write: Callable[[nn.Module, Tensor, Path, str, bool], None]  # model, example, facts, native
    read: Callable[[Path], Run]


def _program(model: nn.Module, example: Tensor, native: bool) -> torch.export.ExportedProgram:
    any_batch = [{0: torch.export.Dim.DYNAMIC}]
    with contextlib.nullcontext() if native else use_twins():
        program = torch.export.export(model, (example,), dynamic_shapes=any_batch)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # which names the author's folders
    return program


def _write_onnx(model: nn.Module, example: Tensor, path: Path, facts: str, native: bool) -> None:
    require("onnxscript", "export")
    if sum(weight.nbytes for weight in model.state_dict().values()) > _MOST_ONNX_BYTES:
        raise ValueError("Its weights are over 2 GB.")
    program = torch.onnx.export(
        _program(model, example, native),
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes=[{0: "batch"}],
        verbose=False,
    )
    assert program is not None
    program.model.metadata_props[_FACTS] = facts
    program.save(path, external_data=False)


def _read_onnx(path: Path) -> Run:
    runtime = require("onnxruntime", "export")
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


def _write_program(model: nn.Module, example: Tensor, path: Path, facts: str, native: bool) -> None:
    torch.export.save(_program(model, example, native), path, extra_files={_FACTS: facts})


class _OneSize(nn.Module):
    """A trace holds one size of image and one dtype, and would take any other in silence."""

    def __init__(self, traced: nn.Module, example: Tensor) -> None:
        super().__init__()
        self.traced, self.shape = traced, list(example.shape[1:])

    def forward(self, images: Tensor) -> Tensor:
        if list(images.shape[1:]) != self.shape or images.dtype != torch.float32:
            raise ValueError(f"images must be a float32 batch of shape {self.shape}, in [0, 1]")
        return self.traced(images)


def _write_script(model: nn.Module, example: Tensor, path: Path, facts: str, native: bool) -> None:
    scripted = torch.jit.script(model) if native else _portable_script(model, example)
    torch.jit.save(scripted, path, _extra_files={_FACTS: facts})


def _portable_script(model: nn.Module, example: Tensor) -> torch.jit.ScriptModule:
    """Twins do not script, but they trace."""
    with use_twins(), warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # the file is checked instead
        traced = torch.jit.trace(model, example, check_trace=False)
    scripted = torch.jit.script(_OneSize(traced, example).eval())
    if any(hasattr(part, "at") for part in model.modules()):
        # Tracing also scripts a transform's `at`, which calls the core. Freezing drops it.
        return torch.jit.freeze(scripted, optimize_numerics=False)
    return scripted


FORMATS = {
    ".onnx": GraphFormat("ONNX", _write_onnx, _read_onnx),
    ".pt2": GraphFormat("torch.export", _write_program, lambda p: torch.export.load(p).module()),
    ".ts": GraphFormat("TorchScript", _write_script, torch.jit.load),
}
