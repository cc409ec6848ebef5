"""Small training jobs: in this process, in processes of their own, and under torchrun."""

import json
import multiprocessing
import os
import signal
import socket
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fovtransforms.cli import train as command
from fovtransforms.training import Classification

RECIPES = Path(__file__).parents[2] / "recipes"
COLOURS = {
    "n01440764": (200, 60, 60),
    "n01443537": (60, 200, 60),
    "n01484850": (60, 60, 200),
    "n01491361": (30, 30, 30),
}
# 36 training images, so 3 steps an epoch.
SMALL = "--size 16 --batch-size 12 --epochs 3 --workers 0 --device cpu --no-tensorboard"


def write_images(root, seed=0, train=10, val=3):
    generator = np.random.default_rng(seed)
    for part, count in (("train", train), ("val", val)):
        for name, colour in COLOURS.items():
            (root / part / name).mkdir(parents=True)
            for index in range(count):
                pixels = generator.normal(colour, 20, (36, 44, 3)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(root / part / name / f"{index}.JPEG")
    return root


def flags(data, output, more=""):
    model = "--dataset folder --method rblur --backbone wideresnet-10-0.25"
    return ["--data", str(data), "--output", str(output), *f"{model} {SMALL} {more}".split()]


def train_here(data, output, more=""):
    command.main(argv=flags(data, output, more))


def torchrun(recipe, arguments, ranks=2):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    local = ["--master-addr=127.0.0.1", f"--master-port={_free_port()}"]
    return [*launcher, *local, str(RECIPES / recipe), *arguments]


def records(run, event):
    lines = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == event]


def assert_same_run(run, expected):
    for name in (path.name for path in expected.glob("*.pt")):
        ours, theirs = (torch.load(folder / name)["weights"] for folder in (run, expected))
        torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
    for event in ("train", "validation", "test"):
        ours, theirs = (
            [(r["step"], r["loss"]) for r in records(f, event)] for f in (run, expected)
        )
        assert ours == theirs
    assert (run / "results.json").read_text() == (expected / "results.json").read_text()


def train_apart(arguments, ranks=1, fault=None, faulty_rank=0):
    """Run the command through `run_ranks`. Each rank puts its number in place of "{rank}"."""
    output = Path(arguments[arguments.index("--output") + 1])
    return run_ranks(partial(_run_command, arguments), output, ranks, fault, faulty_rank)


def _run_command(arguments):
    command.main([argument.replace("{rank}", os.environ["RANK"]) for argument in arguments])


def run_ranks(function, output, ranks=1, fault=None, faulty_rank=0):
    """Run a job to its end, and return each rank's exit code and error output.

    `fault` is (a key of FAULTS, the call at which it strikes). Ranks fork from a server that has
    imported torch, which takes far less time than starting Python for each.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fovtransforms.cli.train", "torch._dynamo"])
    port = _free_port()
    logs = [output.with_name(f"{output.name}.{rank}.err") for rank in range(ranks)]
    jobs = [
        context.Process(
            target=_run_rank,
            args=(function, rank, ranks, port, log, fault if rank == faulty_rank else None),
        )
        for rank, log in enumerate(logs)
    ]
    try:
        for job in jobs:
            job.start()
        for job in jobs:
            job.join(300)
        return [(job.exitcode, log.read_text()) for job, log in zip(jobs, logs, strict=True)]
    finally:
        for job in jobs:
            job.kill()


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _run_rank(function, rank, ranks, port, log, fault):
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)  # or loader workers would import torch
    group = {"RANK": rank, "WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in group.items()})
    if fault:
        plant(setattr, *fault)
    function()


def _die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def _die_half_way(_, descriptor):
    os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
    _die()


def _spoil_gradient(loss, *_):
    loss.register_hook(lambda gradient: gradient * torch.inf)
    return loss


# name: (owner, attribute, what happens once it has been called, given its result and arguments)
FAULTS = {
    "killed in a step": (Classification, "forward", _die),
    "killed in validation": (Classification, "measure", _die),
    "killed while saving": (os, "fsync", _die_half_way),
    "killed after saving": (Path, "replace", _die),
    "nan loss": (Classification, "forward", lambda loss, *_: loss * torch.nan),
    "infinite gradient": (Classification, "forward", _spoil_gradient),
}


def plant(patch, name, call):
    owner, attribute, strike = FAULTS[name]
    original, calls = getattr(owner, attribute), []

    def faulty(*arguments):
        result = original(*arguments)
        calls.append(None)
        return strike(result, *arguments) if len(calls) == call else result

    patch(owner, attribute, faulty)
