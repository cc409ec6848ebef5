"""The manual's pages, and the examples, commands and links in them."""

import re
import shlex
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_PROGRAMS = "python ", "torchrun ", "fovtransforms ", "make ", "pip "
# With no PATH, bash expands loops and variables as usual, and hands each command to this function.
_DRY_RUN = 'exec 3>&1; command_not_found_handle() { echo "${@@Q}" >&3; }\n'


def _read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    """Each block's language and text. Blank lines before the text give it its line numbers."""
    found = _BLOCK.finditer(_read(page))
    return [(b[1], "\n" * b.string.count("\n", 0, b.start(2)) + b[2]) for b in found]


def examples(page, language):
    return [text for its_language, text in blocks(page) if its_language == language]


def file_name(example):
    """The name in a first line such as `# mine.py`, or None."""
    found = re.match(r"\s*# (\w+\.py)\n", example)
    return found and found[1]


def _prose(page):
    return _BLOCK.sub("", _read(page))


def code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", _prose(page))]


@cache
def shell_commands(page):
    """The words of each command in the page's blocks, from a dry run in an empty folder."""
    script = _DRY_RUN + "".join(examples(page, "sh"))
    with tempfile.TemporaryDirectory() as empty:
        bash = [shutil.which("bash"), "--norc", "-c", script]
        done = subprocess.run(bash, cwd=empty, env={"PATH": empty}, capture_output=True, text=True)
    assert done.returncode in (0, 127), done.stderr  # 127 is for a program that the page builds
    return [shlex.split(line) for line in done.stdout.splitlines()]


def inline_commands(page):
    return [shlex.split(span) for span in code_spans(page) if span.startswith(_PROGRAMS)]


def local_links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", _prose(page))
    return [target for target in targets if not target.startswith("https://")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", _prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
