"""Transfer results as tables of targets by attacks, with the white-box figures beside them."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from ..attack_table import TRANSFER_ATTACKS
from ..results import Result, group_by
from .captions import (
    describe_attack,
    describe_budget,
    describe_crop,
    describe_views,
    notes,
    same_subject,
)
from .comparison import DOUBT, mark_doubt, precedence
from .tables import code, table

_NOT_A_DEFENCE = (
    "**Transfer accuracy is not robustness**: these attacks never saw the target. One that does "
    "fills the white-box columns."
)
_NO_WHITE_BOX = (
    "**Transfer accuracy is not robustness**: these attacks never saw the target. For one that "
    "does, add `--attack adaptive`, which is APGD on a passive model."
)


def matrices(results: Sequence[Result]) -> Iterator[str]:
    """Blocks of Markdown, for each surrogate and set of images."""
    direct = [result for result in results if result.protocol.attack and not result.surrogate]
    white_box = {_target(same[0]): same for same in group_by(direct, _target)}
    for matrix in group_by([result for result in results if result.surrogate], _same_source):
        yield from _matrix(matrix, white_box)


def _same_source(result: Result) -> Hashable:
    assert result.surrogate is not None
    images = result.data["digest"], result.protocol.corruption, result.protocol.severity
    return result.surrogate["digest"], describe_crop(result), images


def _matrix(results: list[Result], white_box: dict[Hashable, list[Result]]) -> Iterator[str]:
    first = results[0]
    assert first.surrogate is not None
    data, corruption = first.data, first.protocol.corruption
    yield f"## Transfer from {code(first.surrogate['name'])}"
    yield (
        f"Surrogate {first.surrogate['digest'][:8]}, on {data['images']:,} images of "
        f"{code(data['path'])}, {describe_crop(first)}"
        + (f", under {corruption} {first.protocol.severity}." if corruption else ".")
    )
    ordered = sorted(
        results, key=lambda result: TRANSFER_ATTACKS.index(str(result.protocol.attack))
    )
    budgets = {(result.protocol.norm, eps) for result in results for eps in result.attacked}
    targets = {_target(same[0]): same[0] for same in group_by(results, _target)}
    beside = [
        (result, eps)
        for target in targets
        for result in white_box.get(target, ())
        for eps in result.attacked
        if (result.protocol.norm, eps) in budgets
    ]
    transferred = [(result, eps) for result in ordered for eps in result.attacked]
    columns = list(dict.fromkeys(_column(*cell) for cell in transferred + beside))
    cells: dict[Hashable, dict[str, tuple[Result, float]]] = {target: {} for target in targets}
    for result, eps in sorted(transferred + beside, key=lambda cell: precedence(cell[0])):
        cells[_target(result)][_column(result, eps)] = result, eps
    uses = Counter(_label(target, with_digest=False) for target in targets.values())

    rows: list[list[object]] = []
    for target, own in zip(targets.values(), cells.values(), strict=True):
        label = _label(target, with_digest=uses[_label(target, with_digest=False)] > 1)
        top = {key: mark_doubt(r, eps) for key, (r, eps) in own.items()}
        rows.append([label, target.accuracy(), *(top.get(key, "") for key in columns)])
        if "any_correct" in target.records:
            bound = {k: r.any_bound(e) for k, (r, e) in own.items() if "any_correct" in r.at(e)}
            row = [target.any_bound(), *(bound.get(key, "") for key in columns)]
            rows.append([f"{label}, Any (a bound)", *row])
    yield table(["Target", "Clean", *columns], rows)
    yield _NOT_A_DEFENCE if beside else _NO_WHITE_BOX
    if any("any_correct" in target.records for target in targets.values()):
        yield "Any counts an image if some box has its true label. No classifier knows that label."
    yield from notes(results)
    if any(result.findings for result, _ in beside):
        yield DOUBT


def _target(result: Result) -> Hashable:
    """Equal for results of one model, on the same images before any attack."""
    protocol = result.protocol
    return same_subject(result), protocol.corruption, protocol.severity, result.data["digest"]


def _column(result: Result, eps: float) -> str:
    attack = f"{describe_attack(result.protocol, bool(result.surrogate))} {describe_budget(eps)}"
    return attack if result.surrogate else f"White-box: {attack}"


def _label(target: Result, with_digest: bool) -> str:
    assert target.surrogate is not None
    parts = [
        code(target.model["name"]),
        target.model["digest"][:8] if with_digest else "",
        describe_views(target.protocol),
        "the surrogate itself" if target.model["digest"] == target.surrogate["digest"] else "",
    ]
    return ", ".join(filter(None, parts))
