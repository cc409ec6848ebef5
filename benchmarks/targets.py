"""The project's speed targets, and how a run measures against them."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from rows import Row, Run, number, table

_BASE = "functional"


class Target(NamedTuple):
    text: str
    measure: Callable[[], float]  # a KeyError if the run lacks a row
    at_most: float = math.inf
    at_least: float = 0

    def is_met(self, value: float) -> bool:
        return self.at_least <= value <= self.at_most


class _Rows:
    def __init__(self, run: Run) -> None:
        self._all = run.rows
        self._rows = {(row.subject, row.case): row for row in run.rows}

    def __call__(self, subject: str, case: str) -> Row:
        return self._rows[subject, case]

    def micro(self, subject: str, case: str) -> float:
        return self(subject, case).ours.seconds * 1e6

    def ratio(self, subject: str, case: str, other: str = _BASE) -> float:
        return self.micro(subject, case) / self.micro(subject, other)

    def floors(self, subject: str, case: str) -> float:
        return self(subject, case).ours.seconds / self(subject, case).floor.seconds

    def speed_up(self, subject: str, case: str, peer: str) -> float:
        return self(subject, case).peers[peer].seconds / self(subject, case).ours.seconds

    def lead(self, subject: str, case: str) -> float:
        """The speed-up over the fastest peer."""
        return min(self.speed_up(subject, case, peer) for peer in self(subject, case).peers)

    def least_lead(self, subject: str) -> float:
        cases = [row.case for row in self._all if row.subject == subject and row.peers]
        if not cases:
            raise KeyError(subject)
        return min(self.lead(subject, case) for case in cases)

    def laggards(self) -> list[str]:
        """The batches and large images that are slower than a peer, and than about a copy."""
        rows = [row for row in self._all if row.suite == "transforms" and row.peers]
        names = [(row.subject, row.case) for row in rows if "one image" not in row.case]
        return [
            f"{subject} ({case}): {self.lead(subject, case):.2f}"
            for subject, case in names
            if self.lead(subject, case) < 1 and self.floors(subject, case) > 1.25
        ]


def _rblur(row: _Rows, on_gpu: bool) -> Iterator[Target]:
    ratio, large = partial(row.ratio, "rblur"), f"{_BASE}, 2240×2240"
    small = "transform, 32×32" if on_gpu else "transform, one image, 32×32"
    peer, factor = ("kornia", 9) if on_gpu else ("OpenCV", 2)
    lead = partial(row.speed_up, "rblur", _BASE, peer)
    yield Target(f"R-Blur at 224²: speed-up over {peer}'s uniform blur", lead, at_least=factor)
    if on_gpu:
        yield Target("R-Blur at 224²: µs an image (H100)", partial(row.micro, "rblur", _BASE), 2)
    yield Target("R-Blur: with backward ÷ forward", partial(ratio, f"{_BASE}, backward"), 2.5)
    yield Target("R-Blur: time a pixel at 2240² ÷ at 224²", lambda: ratio(large) / 10**2, 3)
    yield Target("R-Blur: error at 224²", lambda: row("rblur", _BASE).figures["error"], 1e-5)
    yield Target(
        "R-Blur: error on strips 2240 long", lambda: row("rblur", large).figures["error"], 1e-4
    )
    for form in ("uint8", "channels last", "uint8, channels last"):
        yield Target(f"R-Blur: {form} ÷ float32", partial(ratio, f"{_BASE}, {form}"), 1.3)
    if not on_gpu:
        yield Target("`Compose([RBlur()])` on PIL ÷ the kernel", partial(ratio, "pil"), 2)
    yield Target(
        f"`RBlur`: µs for a call on {'128 images' if on_gpu else 'one image'} of 32²",
        lambda: row.micro("rblur", small) * row("rblur", small).count,
        50,
    )


def _foveation(row: _Rows, on_gpu: bool) -> Iterator[Target]:
    for subject, kind in (("variable_blur", "strong"), ("mild_variable_blur", "mild")):
        for case, size in ((_BASE, "224²"), (f"{_BASE}, 1080×1920", "1080p")):
            lead = partial(row.speed_up, subject, case, "OpenCV")
            if not on_gpu:
                yield Target(f"A {kind} variable blur at {size}: speed-up", lead, at_least=1)
    for case, what in (
        (f"{_BASE}, backward", "the images"),
        ("backward in σ", "σ"),
        ("backward in the images and σ", "both"),
    ):
        ratio = partial(row.ratio, "variable_blur", case)
        yield Target(f"Variable blur: with backward in {what} ÷ forward", ratio, 3)
    wide = partial(row.ratio, "variable_blur", "σ ten times as large")
    yield Target("Variable blur: σ ten times as large ÷ the base case", wide, 1.1)
    alone = partial(row.ratio, "foveate", "transform", "its blur alone")
    yield Target("`Foveate` ÷ its blur", alone, 1.25)


def _beside_cpu_peers(row: _Rows) -> Iterator[Target]:
    for name, subject, case, least in (
        ("`RBlur()` with its noise", "rblur", "transform", 2.5),
        ("`RBlur`, 128 images of 32²", "rblur", "transform, 32×32", 1),
        ("Glimpses", "glimpse", _BASE, 1.25),
        ("Glimpses, uint8", "glimpse", f"{_BASE}, uint8", 1.25),
        ("`Grey`, uint8", "grey", "transform, uint8", 1),
        ("Affine views", "affine", _BASE, 1.25),
        ("Affine views, uint8", "affine", f"{_BASE}, uint8", 1.25),
        ("Cortical crops", "cortical", _BASE, 2),
        ("Cortical crops, one image", "cortical", f"{_BASE}, one image", 1),
        ("R-Warp at 1080p", "rwarp", f"{_BASE}, 1080×1920", 2),
    ):
        lead = partial(row.lead, subject, case)
        yield Target(f"{name}: speed-up over the fastest peer", lead, at_least=least)
    lead = partial(row.least_lead, "command line")
    yield Target("The commands on a folder: the least speed-up", lead, at_least=1)


def _others(row: _Rows, on_gpu: bool) -> Iterator[Target]:
    if on_gpu:
        for subject, name, most in (
            ("rwarp", "R-Warp", 1.5),
            ("shuffle", "Patch shuffling", 1.5),
            ("glimpse", "Glimpses", 3),
        ):
            yield Target(
                f"{name} ÷ a copy of the output", partial(row.floors, subject, _BASE), most
            )
        yield Target(
            "A training step: R-Blur ÷ plain", partial(row.floors, "training", "R-Blur"), 1.03
        )
        fed = partial(row.ratio, "training", "R-Blur", "R-Blur, from webdataset")
        yield Target("Training's rate: from shards ÷ from the device", fed, at_least=0.9)
    for subject, name in (("log_polar", "Log-polar"), ("cortical_warp", "The cortical warp")):
        copies = partial(row.floors, subject, f"{_BASE}, 1080×1920")
        yield Target(f"{name}, 1080p to 224² ÷ a copy of the input", copies, 4)
    for scene in ("a turning head", "a slow pan"):
        floors = partial(row.floors, f"video of {scene}", "foveate")
        yield Target(f"`foveate` on {scene} at 1080p ÷ decoding and encoding", floors, 1.25)
    yield Target(
        "Seconds to read an hour of Neon's gaze at 1 kHz",
        lambda: row.micro("gaze", "Pupil Neon") / 1e6,
        5,
    )
    yield Target(
        "Seconds that `import fovtransforms` adds to torchvision",
        lambda: row.micro("import", "fovtransforms") / 1e6,
        0.1,
    )
    for kind, most in (("fixed", 5.4), ("predicted", 6.5)):
        passes = partial(row.floors, "fixations", f"R-Blur, five {kind}")
        yield Target(f"Five {kind} fixations ÷ a plain pass", passes, most)
    lead = partial(row.least_lead, "attacks")
    yield Target("Attacks: the least speed-up over torchattacks", lead, at_least=1)


def target_table(run: Run) -> str:
    """The targets for this kind of device whose rows the run has."""
    rows, lines = _Rows(run), []
    targets = [*_rblur(rows, run.on_gpu), *_foveation(rows, run.on_gpu), *_others(rows, run.on_gpu)]
    if not run.on_gpu:
        targets += _beside_cpu_peers(rows)
    for target in targets:
        try:
            value = target.measure()
        except KeyError:
            continue
        bound = f"≥ {target.at_least:g}" if target.at_least else f"≤ {target.at_most:g}"
        verdict = "met" if target.is_met(value) else "**missed**"
        lines.append([target.text, bound, number(value), verdict])
    body = table(["Target", "Bound:", "Measured:", ""], lines) + "\n\n" if lines else ""
    if laggards := rows.laggards():
        body += "These cases are slower than a peer, and take over 1.25 times a copy:\n\n"
        body += "".join(f"- {text}\n" for text in laggards) + "\n"
    body += f"This run measured {len(lines)} of the {len(targets)} targets."
    if run.quick:
        body += " It was a quick one, whose small models and short timings settle none."
    return f"\n## Targets\n\n{body}"
