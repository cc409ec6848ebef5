"""`make test-quick` runs the tests that quick.txt lists."""

from pathlib import Path

TESTS = Path(__file__).parent
LISTED = [line.partition("::") for line in (TESTS / "quick.txt").read_text().splitlines()]


def test_the_listed_tests_exist():
    for file, _, name in LISTED:
        assert f"def {name or 'test'}" in (TESTS.parent / file).read_text(), (file, name)


def test_every_folder_of_tests_is_listed():
    folders = {file.parent for file in TESTS.rglob("test_*.py")}
    assert folders == {(TESTS.parent / file).parent for file, _, _ in LISTED}
