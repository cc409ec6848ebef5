"""Follows the tutorial. Run as a module, it redraws that page's pictures."""

import os
import shlex
import shutil
import tempfile

from . import commands, pages

PAGE = "docs/tutorial.md"
PICTURES = "views.png", "attacked.png", "results/attacks-linf.png"


def follow():
    """Run each block as it is written, in the current folder. Return the Python session's names."""
    names = {"__name__": "__main__"}
    for language, text in pages.blocks(PAGE):
        if language == "python":
            exec(compile(text, pages.ROOT / PAGE, "exec"), names)
            continue
        for line in text.replace("\\\n", " ").strip().splitlines():
            if not line.startswith("pip install"):
                commands.run(*shlex.split(line))
    return names


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        follow()
        for picture in PICTURES:
            shutil.copy(picture, pages.ROOT / "docs/images/tutorial")
