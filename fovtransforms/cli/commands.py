"""The `fovtransforms` command, which hands its arguments to the command that they name."""

import argparse
import atexit
import gc
import pkgutil
import sys
from collections.abc import Sequence

from .. import __version__

#: Each command's function in this package, which takes `argv` and is imported only when used.
COMMANDS = {
    "foveate": ("file_commands:foveate", "blur as acuity falls away from the gaze"),
    "rblur": ("file_commands:rblur", "blur and desaturate away from a fixation"),
    "rwarp": ("file_commands:rwarp", "magnify a fixation"),
    "glimpse": ("file_commands:glimpse", "crop a window around a fixation, and resize it"),
    "log-polar": ("file_commands:log_polar", "unroll the rings around a fixation"),
    "cortical-warp": ("file_commands:cortical_warp", "make a small view that magnifies a fixation"),
    "shuffle": ("file_commands:shuffle", "shuffle a grid of patches"),
    "composite": ("file_commands:composite", "scatter the foreground on a background"),
    "train": ("train:main", "train or fine-tune a classifier"),
    "evaluate": ("evaluate:main", "measure accuracy and robustness"),
    "predict": ("predict:main", "classify image files with a model"),
    "export": ("export:main", "write a model as ONNX, torch.export, TorchScript or safetensors"),
    "pack": ("pack:main", "pack a data set into shards or FFCV files"),
    "check": ("check:main", "list the bad files of a data set"),
    "demo": ("demo:main", "draw every transform of a bundled photograph"),
    "info": ("info:main", "show versions and loaded kernels"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fovtransforms", description="Foveated vision for PyTorch.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, 1 if some files failed, 2 if nothing could be done, or 130 if interrupted."""
    atexit.register(gc.freeze)  # or Python spends half a second on collecting torch as it exits
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0] not in COMMANDS:
        _parser().parse_args(words[:1])  # which exits with the help, the version or an error
    try:
        command = pkgutil.resolve_name(f"{__package__}.{COMMANDS[words[0]][0]}")
        return command(argv=words[1:]) or 0
    except (ImportError, OSError, ValueError) as error:
        print(f"fovtransforms: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
