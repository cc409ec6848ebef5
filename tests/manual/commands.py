"""Parsing and running a documented command within this process."""

import argparse
import runpy
import sys
from contextlib import suppress

import pytest
import torch.distributed.run

from fovtransforms.cli.commands import COMMANDS

from .pages import ROOT

TOOL = "fovtransforms"


def ours(commands):
    """Each command that starts a script or the tool, from that name on."""
    for program, *words in commands:
        if program == "torchrun":
            launch = torch.distributed.run.parse_args(words)
            yield [launch.training_script, *launch.training_script_args]
        elif program == "python" and not words[0].startswith("-"):
            yield words
        elif program == TOOL:
            yield [program, *words]


def run(script, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [script, *arguments])
        patch.setattr(sys, "path", [str((ROOT / script).parent), *sys.path])
        try:
            if script == TOOL:
                runpy.run_module(TOOL, run_name="__main__")
            else:
                runpy.run_path(str(ROOT / script), run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                pytest.fail(f"{' '.join(sys.argv)}: {stop.code}")


class _ParsedError(Exception):
    pass


def _stop_at_parsing(command, action):
    def stop(parser, *arguments):
        action(parser, *arguments)
        raise _ParsedError

    with pytest.MonkeyPatch.context() as patch, suppress(_ParsedError):
        patch.setattr(argparse.ArgumentParser, "parse_args", stop)
        run(*command)
        pytest.fail(f"{command[0]} parses no arguments")


def parse(script, *arguments):
    """Fail unless the script's own parser accepts the arguments."""
    _stop_at_parsing([script, *arguments], argparse.ArgumentParser.parse_args)
    if script == "benchmarks/run.py":  # It checks the names of suites after argparse has finished.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
            runpy.run_path(str(ROOT / script))["parse_options"](arguments)


def every_flag():
    """The flags of the tool, of every script, and of torchrun."""
    flags = set()

    def collect(parser, *_):
        for action in parser._actions:
            flags.update(action.option_strings)
            if action.nargs == argparse.PARSER:
                for subcommand in action.choices.values():
                    collect(subcommand)

    collect(torch.distributed.run.get_args_parser())
    scripts = [*ROOT.glob("recipes/*.py"), *ROOT.glob("datasets/*.py")]
    for script in (TOOL, "benchmarks/run.py", "benchmarks/active_learning.py", *scripts):
        _stop_at_parsing([str(script)], collect)
    for name in COMMANDS:
        _stop_at_parsing([TOOL, name], collect)
    return flags
