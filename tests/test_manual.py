"""Every page's examples run as written, its commands are accepted, and its links lead somewhere."""

import configparser
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import timm
from manual import commands, pages, tutorial
from manual.pages import PAGES, ROOT
from manual.stand_ins import tiny_timm_model, write_stand_ins

_TRAIN = "--workers 0 --no-tensorboard"
# A trial of a script adds these flags, so that it takes a second or so.
TRIAL_FLAGS = {
    "fovtransforms train": f"--size 32 --epochs 1 {_TRAIN}",
    "recipes/train.py": f"--backbone wideresnet-10-0.25 --size 32 --epochs 1 {_TRAIN}",
    **dict.fromkeys(
        [f"recipes/imagenet_{method}.py" for method in ("rblur", "cutmix", "adversarial")],
        f"--backbone xresnet-10-0.125 --size 32 --epochs 1 {_TRAIN}",
    ),
    "recipes/train_gaze.py": f"--epochs 1 {_TRAIN}",
    "recipes/train_falcon.py": f"--layers 4,M,4 --size 32 --cell 8 --steps 2 --epochs 1 {_TRAIN}",
    "recipes/train_gfnet.py": f"--size 32 --patch-size 16 --width 8 --epochs 1 1 1 1 {_TRAIN}",
    "recipes/collect_lgv.py": f"--batch-size 2 --epochs 1 {_TRAIN}",
    "recipes/import_published.py": "--backbone xresnet-18-0.125 --size 32",
    "fovtransforms evaluate": "--workers 0",
    "datasets/corrupt.py": "--corruptions contrast --size 32",
}
SLOW_PAGES = "docs/accuracy.md", "docs/evaluation.md", "docs/papers.md"
# The tutorial makes its own data, and has a test of its own.
TRIED_PAGES = [page for page in PAGES if page != tutorial.PAGE]


def can_try(command):
    """Benchmarks and whole experiments take minutes, and have tests of their own."""
    if command[0] == "recipes/reproduce.py":
        return "--plan" in command or "--small" in command
    return not command[0].startswith("benchmarks/")


def trials(page):
    for command in filter(can_try, commands.ours(pages.shell_commands(page))):
        more = " --corruptions contrast" if "--corrupted" in command else ""
        name = " ".join(command[:2]) if command[0] == commands.TOOL else command[0]
        yield [*command, *shlex.split(TRIAL_FLAGS.get(name, "") + more)]


def run_python_examples(page):
    names = {"__name__": "__main__"}
    for example in pages.examples(page, "python"):
        if not pages.file_name(example):
            exec(compile(example, ROOT / page, "exec"), names)


@pytest.fixture(scope="module", autouse=True)
def _example_files(tmp_path_factory):
    """The examples that a reader is told to save, where Python can import them."""
    folder = tmp_path_factory.mktemp("examples")
    for example in (example for page in PAGES for example in pages.examples(page, "python")):
        if name := pages.file_name(example):
            (folder / name).write_text(example, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield
    for file in folder.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", tiny_timm_model)
        yield write_stand_ins(tmp_path_factory.mktemp("stand_ins"))


@pytest.fixture
def _workspace(stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "workspace"))


@pytest.mark.usefixtures("_workspace")
@pytest.mark.parametrize("page", [page for page in TRIED_PAGES if pages.examples(page, "python")])
def test_python_examples_run(page):
    run_python_examples(page)


@pytest.mark.usefixtures("_workspace")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=pytest.mark.slow if page in SLOW_PAGES else ())
        for page in TRIED_PAGES
        if any(trials(page))
    ],
)
def test_commands_run(page, stand_ins):
    """In the page's order, and on one rank."""
    for command in trials(page):
        output = Path(command[command.index("--output") + 1]) if "--output" in command else None
        if output and (stand_ins / output).exists():  # The command makes the real thing.
            shutil.rmtree(output)
        commands.run(*command)
        assert output is None or output.exists() or "--plan" in command


@pytest.mark.slow
@pytest.mark.usefixtures("_workspace")
def test_the_cpp_example_builds_and_runs():
    page = "docs/deployment.md"
    run_python_examples(page)
    Path("cpp").symlink_to(ROOT / "cpp")
    [script] = (block for block in pages.examples(page, "sh") if "c++ " in block)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", script], env=os.environ | {"PATH": path}, check=True)
    assert Path("out.ppm").stat().st_size == Path("in.ppm").stat().st_size


@pytest.mark.parametrize("page", PAGES)
def test_commands_are_accepted(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    languages = {language for language, _ in pages.blocks(page)}
    assert languages <= {"python", "sh", "json"}, "no test would read that block"
    documented = pages.shell_commands(page) + pages.inline_commands(page)
    for command in commands.ours(documented):
        commands.parse(*command)

    setup = configparser.ConfigParser()
    setup.read("setup.cfg")
    rules = subprocess.run(["make", "-qp"], capture_output=True, text=True, check=False).stdout
    targets = re.findall(r"^([\w-]+):", rules, re.MULTILINE)
    for program, *words in documented:
        if program == "make":
            assert set(words) <= set(targets)
        for extras in re.findall(r"\.\[(.*?)\]", " ".join(words)) if program == "pip" else ():
            assert set(extras.split(",")) <= set(setup["options.extras_require"])


def test_flags_in_the_text_exist():
    spans = (span for page in PAGES for span in pages.code_spans(page) if span.startswith("--"))
    named = set(re.findall(r"(?<!\S)--[\w-]+", " ".join(spans)))
    assert named
    assert named - commands.every_flag() == set()


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_lead_somewhere(page):
    for link in pages.local_links(page):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in pages.anchors(target), link
    source_path = re.compile(r"(benchmarks|cpp|datasets|docs|fovtransforms|recipes|tests)/[\w./]*")
    for span in pages.code_spans(page):
        if found := source_path.match(span):
            assert (ROOT / found[0]).exists(), span


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= set(pages.local_links("README.md"))
