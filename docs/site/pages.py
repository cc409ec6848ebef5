"""A MkDocs hook that adds the files of the repository's root, and the API reference's pages."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
ROOT_FILES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CITATION.cff": "CITATION.cff",
    "LICENSE": "LICENSE.txt",
}


def reference_modules() -> list[str]:
    """The modules that the site's navigation lists."""
    return re.findall(r"reference/([\w.]+)\.md", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"))


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, address in ROOT_FILES.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        files.append(File.generated(config, address, content=text))
    for module in reference_modules():
        title = module.removeprefix("fovtransforms.")
        text = f"---\ntitle: {title}\n---\n# `{module}`\n\n::: {module}\n"
        files.append(File.generated(config, f"reference/{module}.md", content=text))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Links are written for a forge, where the root's files lie above the manual's."""
    markdown = markdown.replace("](docs/", "](")
    for name, address in ROOT_FILES.items():
        markdown = re.sub(rf"\]\((\.\./)?{re.escape(name)}", f"]({address}", markdown)
    return markdown
