"""Tables as Markdown, CSV and LaTeX, in each of which a user's text stays text."""

import csv
import io
import re
from collections.abc import Sequence

Rows = Sequence[Sequence[object]]

_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # or, like a star, it would be an argument of the line break before it
        "*": "{*}",
        "-": "-{}",  # or two would be a dash
        "\n": " ",
        "\r": " ",
        "–": "--",
        "∞": r"$_\infty$",
        "†": r"\dag{}",
    }
)


def table(header: Sequence[str], rows: Rows) -> str:
    """A Markdown table. Put a user's text in `code`."""
    lines = [[str(cell).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def code(text: str) -> str:
    """A code span, which keeps a user's name or path from being read as Markdown."""
    text = re.sub(r"[\r\n]+", " ", text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def csv_table(header: Sequence[str], rows: Rows) -> str:
    """CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def as_text(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    # Quotes keep a semicolon from starting a cell, where that is the spreadsheet's separator.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(as_text, row) for row in (header, *rows))
    return text.getvalue()


def latex_table(header: Sequence[str], rows: Rows, notes: Sequence[str]) -> str:
    """A `tabular`, which needs no package, with the `notes` as its last lines."""
    head, *body = (
        " & ".join(str(cell).translate(_LATEX) for cell in row) + r" \\" for row in (header, *rows)
    )
    span = rf"\multicolumn{{{len(header)}}}{{l}}"
    foot = [rf"{span}{{\footnotesize {note.translate(_LATEX)}}} \\" for note in notes]
    start = rf"\begin{{tabular}}{{{'l' * len(header)}}}"
    return "\n".join(
        [start, r"\hline", head, r"\hline", *body, r"\hline", *foot, "\\end{tabular}\n"]
    )
