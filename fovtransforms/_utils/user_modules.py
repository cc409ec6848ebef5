"""`--import MODULE`: the user, and never a file, says whose code a command runs."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any


def import_user_module(name: str) -> None:
    """Import a module by its name, from Python's path or the current folder, or by its .py file."""
    folder, module = Path(), name
    if name.endswith(".py"):
        file = Path(name).expanduser()
        if not file.is_file():
            raise ImportError(f"There is no file {name}")
        folder, module = file.parent, file.stem
    # As Python does for a script. An installed command does not have the current folder there.
    if (place := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, place)
    importlib.invalidate_caches()
    imported = importlib.import_module(module)
    if name.endswith(".py") and Path(imported.__file__ or "").resolve() != file.resolve():
        raise ImportError(f"Python has another module named {module}: rename {name}")


def user_object(name: str) -> Any:
    """Return what `MODULE:NAME` names, where the module is as for `import_user_module`.

    Raises:
        ImportError: If there is no such module, or it lacks that name.
    """
    module, colon, attribute = name.rpartition(":")
    if not colon:
        raise ImportError(f"{name} is not of the form MODULE:NAME")
    import_user_module(module)
    module = Path(module).stem if module.endswith(".py") else module
    try:
        return pkgutil.resolve_name(f"{module}:{attribute}")
    except AttributeError as error:
        raise ImportError(str(error)) from None


class _Import(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, name: Any, flag: str | None = None) -> None:
        try:
            import_user_module(name)
        except ImportError as error:
            raise argparse.ArgumentError(self, str(error)) from None


def add_import_flag(parser: argparse.ArgumentParser) -> None:
    """Add `--import`, which acts as it is parsed and leaves nothing among the arguments."""
    parser.add_argument(
        "--import",
        action=_Import,
        default=argparse.SUPPRESS,
        metavar="MODULE",
        help="your module or .py file that registers a front end or backbone; it may be repeated",
    )
