"""The Python examples of the pages that need no data."""

import re

import pytest


@pytest.mark.parametrize("page", ["README.md", "docs/transforms.md", "docs/deployment.md"])
def test_examples_run(page, pytestconfig, tmp_path, monkeypatch):
    text = (pytestconfig.rootpath / page).read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples), {})
