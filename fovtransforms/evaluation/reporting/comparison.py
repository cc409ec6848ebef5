"""The one table of models by budgets."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..results import Result, group_by
from .captions import (
    NORM_NAMES,
    describe_attack,
    describe_budget,
    describe_model,
    describe_views,
    doubt_of_images,
    may_be_training_images,
    same_subject,
)
from .tables import code, csv_table, latex_table, table

ACCURACY = "Top-1 accuracy in %, with its 95% interval."
DOUBT = "† The masked-gradient check doubts this figure: see that model's warnings."

Budget = tuple[str, float]  # a norm and its ε


@dataclass(frozen=True)
class _Row:
    """One model under one attack, with the result that holds each budget."""

    clean: Result
    attack: str
    budgets: dict[Budget, Result]


class Comparison:
    """Accuracy on uncorrupted images, clean and under each attack on the model itself."""

    def __init__(self, results: Sequence[Result]) -> None:
        plain = [
            result
            for result in results
            if not (result.surrogate or result.protocol.corruption or result.protocol.certify_sigma)
        ]
        subjects = group_by(plain, same_subject)
        self.rows = [row for subject in subjects for row in _rows(subject)]
        self.budgets = sorted({budget for row in self.rows for budget in row.budgets})
        self._uses = Counter(_title(subject[0]) for subject in subjects)

    def markdown(self) -> str:
        header, rows, notes = self._cells(code)
        return "\n\n".join([table(header, rows), " ".join(notes)])

    def latex(self) -> str:
        return latex_table(*self._cells(str))

    def csv(self) -> str:
        """Each accuracy is three columns in %: its value, and the ends of its interval."""
        header = ["model", "views", "attack", "data", "images", "images digest", "warnings"]
        for name in ["clean", *(f"{norm} {describe_budget(eps)}" for norm, eps in self.budgets)]:
            header += [name, f"{name} low", f"{name} high"]
        lines = []
        for row in self.rows:
            clean = row.clean
            doubts = {finding.kind for r in row.budgets.values() for finding in r.findings}
            if may_be_training_images(clean):
                doubts.add("maybe-training-images")
            if clean.data.get("chose_epoch"):
                doubts.add("images-chose-epoch")
            line = [clean.model["name"], self._views(clean), row.attack, clean.data["path"]]
            line += [clean.data["images"], clean.data["clean_digest"][:8], " ".join(sorted(doubts))]
            line += [round(100 * share, 4) for share in clean.accuracy()[:3]]
            for budget in self.budgets:
                if result := row.budgets.get(budget):
                    line += [round(100 * share, 4) for share in result.accuracy(budget[1])[:3]]
                else:
                    line += ["", "", ""]
            lines.append(line)
        return csv_table(header, lines)

    def _views(self, result: Result) -> str:
        """How it looks, and if that leaves two rows alike, what else tells them apart."""
        more = describe_model(result) if self._uses[_title(result)] > 1 else ""
        return ", ".join(filter(None, [describe_views(result.protocol), more]))

    def _cells(self, quote: Callable[[str], str]) -> tuple[list[str], list[list[str]], list[str]]:
        """The header, rows and notes for a reader. `quote` keeps a user's text as text."""
        cleans = [row.clean for row in self.rows]
        images = [f"{clean.data['images']:,} of {clean.data['path']}" for clean in cleans]
        digests = [clean.data["clean_digest"][:8] for clean in cleans]
        if len({*zip(images, digests, strict=True)}) > len(set(images)):  # alike, yet not the same
            images = [f"{text} ({digest})" for text, digest in zip(images, digests, strict=True)]
        one_set = len(set(images)) == 1
        columns = {
            "Model": [quote(row.clean.model["name"]) for row in self.rows],
            "Views": [self._views(row.clean) for row in self.rows],
            "Images": ["" if one_set else quote(text) for text in images],
            "Attack": [row.attack for row in self.rows],
            "Clean": [str(row.clean.accuracy()) for row in self.rows],
        }
        for norm, eps in self.budgets:
            found = (row.budgets.get((norm, eps)) for row in self.rows)
            cells = [mark_doubt(result, eps) if result else "" for result in found]
            columns[f"{NORM_NAMES[norm]} {describe_budget(eps)}"] = cells
        columns = {title: cells for title, cells in columns.items() if any(cells)}
        notes = [ACCURACY]
        if one_set:
            notes.append(f"Images: {quote(images[0])}.")
        notes += doubt_of_images(cleans, quote)
        if any(result.findings for row in self.rows for result in row.budgets.values()):
            notes.append(DOUBT)
        return list(columns), [list(row) for row in zip(*columns.values(), strict=True)], notes


def mark_doubt(result: Result, eps: float) -> str:
    return f"{result.accuracy(eps)} †" if result.findings else str(result.accuracy(eps))


def precedence(result: Result) -> tuple[bool, float]:
    """Sorts the results for one cell. The newest wins, but one without the check lifts no doubt."""
    return bool(result.protocol.known_attack and result.findings), result.finished


def _title(result: Result) -> tuple[str, ...]:
    return result.model["name"], describe_views(result.protocol), result.data["clean_digest"]


def _rows(subject: list[Result]) -> list[_Row]:
    def attack(result: Result) -> str:
        return describe_attack(result.protocol, with_norm=False)

    attacked = sorted((r for r in subject if r.protocol.attack), key=precedence)
    rows = [
        _Row(same[-1], attack(same[0]), {(r.protocol.norm, e): r for r in same for e in r.attacked})
        for same in group_by(attacked, attack)
    ]
    return rows or [_Row(subject[0], "", {})]
