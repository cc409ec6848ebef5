"""Runs each argument as a command, in a Python that is set up as on macOS. So are its workers."""

import multiprocessing
import os
import resource
import shlex
import sys

import torch

from fovtransforms.cli import main

torch.multiprocessing.set_sharing_strategy("file_system")
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
for name in ("fork", "sched_getaffinity", "posix_fadvise", "posix_fallocate", "O_TMPFILE"):
    vars(os).pop(name, None)

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    for command in sys.argv[1:]:
        if status := main(shlex.split(command)):
            sys.exit(status)
