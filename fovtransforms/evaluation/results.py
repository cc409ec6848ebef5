"""What an evaluation found, and its file."""

import json
import math
import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._utils.atomic_files import write_atomically
from .attack_table import ATTACKS
from .protocol import Protocol

FORMAT_VERSION = 3
# Raise one when a fix changes what it measures: that retires stored results. "scoring" covers how
# images are read and cropped, and how our own models run.
MEASURE_VERSIONS = {"scoring": 1, "certify": 1, "check": 1}
OWN_ATTACK_VERSION = "function"  # The version of a user's attack is a digest of its code.
SUFFIX = ".result.json"
Z_95 = 1.959963984540054

Records = dict[str, np.ndarray]
"""Named columns, with one row for each image."""


class Accuracy(NamedTuple):
    """A share of images, with its 95% interval. It prints in %, as "61.2 (59.0–63.3)".

    Attributes:
        value: From 0 to 1.
        low: The interval's lower end.
        high: Its upper end.
        images: How many were scored.
    """

    value: float
    low: float
    high: float
    images: int

    @classmethod
    def of(cls, correct: np.ndarray) -> "Accuracy":
        """Return the mean of some outcomes, with Wilson's interval.

        Args:
            correct: Booleans, `[N]` or `[N, M]`. M outcomes of one image, such as those of M
                corruptions, are correlated. So they count as N images and not N × M, and that
                interval errs on the wide side.
        """
        images, share = len(correct), float(np.mean(correct))
        pull = Z_95**2 / images
        middle = (share + pull / 2) / (1 + pull)
        half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
        low, high = min(max(middle - half, 0), share), max(min(middle + half, 1), share)
        return cls(share, float(low), float(high), images)

    def __str__(self) -> str:
        return f"{100 * self.value:.1f} ({100 * self.low:.1f}–{100 * self.high:.1f})"


class Finding(NamedTuple):
    """A reason to doubt an attacked accuracy.

    Attributes:
        kind: "random", "zero-gradients", "saturated", "rises-with-eps", "survives-large-eps" or
            "not-adaptive".
        message: What was seen, and what follows from it.
    """

    kind: str
    message: str


@dataclass(frozen=True, eq=False)
class Result:
    """One model on one set of images under one protocol.

    Attributes:
        protocol: As it was run, with the model's own choices filled in.
        model: Its "name" and "digest", the "size" and "preset" of its crop, and the digest of any
            "gaze" model. "lineage" is the same for the successive models of one name.
        data: Its "path", number of "images", "digest", and "clean_digest" before any corruption.
            "held_out" is whether the images are known not to be the model's training images.
            "chose_epoch" is whether some of them chose its best checkpoint.
            For a corruption, "corruptions" says where the images came from.
        records: Without the attack, in the order of the samples: "id", "digest" (of the image),
            "label", "prediction" and "correct", each `[N]`. The oracle adds "fixation_correct",
            `[N, 49]` by rows of its grid. Certification adds "radius" (L2), and predicts -1 where
            it abstains.
            FALcon adds "any_correct", unless a white-box attack aimed at Top alone.
            Diagnostics add "confidence", and FALcon's "potential_points" and "right_points".
        attacked: The same columns for each budget, and "distance": how far the image was moved.
        findings: Of the masked-gradient check; empty if it found nothing or did not run.
        surrogate: The "name" and "digest" of the model on which a transfer attack was made.
        notes: Options that could not act, and training images that were left out.
        reused: For each pass, the number of images that were taken from earlier work.
        versions: Of the measures that it was made with. That of your own attack, under "function",
            is a digest of its code.
        finished: In seconds since 1970; 0 in formats 1 and 2.
    """

    protocol: Protocol
    model: dict[str, Any]
    data: dict[str, Any]
    records: Records
    attacked: dict[float, Records]
    findings: tuple[Finding, ...] = ()
    surrogate: dict[str, Any] | None = None
    notes: tuple[str, ...] = ()
    reused: dict[str, int] = field(default_factory=dict)
    versions: dict[str, int] = field(default_factory=dict)
    finished: float = 0.0

    @property
    def is_bound(self) -> bool:
        """Whether the label chose the fixation, which makes every accuracy an upper bound."""
        return self.protocol.fixations == "oracle"

    @cached_property
    def labels_digest(self) -> int:
        """Equal for results whose images have the same labels."""
        return zlib.crc32(np.asarray(self.records["label"], np.int64).tobytes())

    def accuracy(self, eps: float = 0.0) -> Accuracy:
        """Return the top-1 accuracy.

        Args:
            eps: One of the protocol's budgets. The default is without the attack.

        Raises:
            ValueError: For a budget that was not attacked.
        """
        return Accuracy.of(self.at(eps)["correct"])

    def any_bound(self, eps: float = 0.0) -> Accuracy:
        """Return FALcon's Any: the share of images where some box has the true label.

        It uses the label, so it is an upper bound on the accuracy.

        Args:
            eps: One of the protocol's budgets. The default is without the attack.

        Raises:
            ValueError: For another kind of model, a budget that was not attacked, or a white-box
                attack other than "adaptive".
        """
        if "any_correct" not in self.at(eps):
            raise ValueError(
                "Only a FALcon has Any, and no white-box attack but adaptive aims at it"
            )
        return Accuracy.of(self.at(eps)["any_correct"])

    def at(self, eps: float = 0.0) -> Records:
        """Return the records at one budget: named columns, with a row for each image.

        Args:
            eps: One of the protocol's budgets. The default is without the attack.

        Raises:
            ValueError: For a budget that was not attacked.
        """
        if eps and eps not in self.attacked:
            raise ValueError(f"There was no attack at {eps}, only at {list(self.attacked)}")
        return self.attacked.get(eps, self.records)

    def certified_accuracy(self, radius: float) -> Accuracy:
        """Return the share of images that are correct, and certified to at least some radius.

        Args:
            radius: In L2, in units of [0, 1] pixels.

        Raises:
            ValueError: If nothing was certified, or the protocol's `certify_radii` lack this one.
        """
        if "radius" not in self.records:
            raise ValueError("Nothing was certified: set the protocol's certify_sigma")
        radii = self.protocol.certify_radii
        if radii and not np.isclose(radius, [0, *radii]).any():
            raise ValueError(f"Only the radii {list(radii)} were decided, and not {radius}")
        return Accuracy.of(self.records["correct"] & (self.records["radius"] >= radius))

    def save(self, path: str | Path) -> None:
        """Write the result as JSON. A file that is there is replaced whole or not at all.

        Args:
            path: In a folder that exists. `load_results` reads names that end in ".result.json".
        """
        text = json.dumps(self._contents(), default=lambda array: array.tolist())
        write_atomically(Path(path).expanduser(), text.encode())

    @classmethod
    def load(cls, path: str | Path) -> "Result":
        """Read one result.

        Args:
            path: A file that `save` wrote, in this release or an earlier one.

        Raises:
            ValueError: If it is damaged, or from a later release.
        """
        try:
            stored = json.loads(Path(path).expanduser().read_bytes())
            if (version := stored["fovtransforms_format"]) <= FORMAT_VERSION:
                return cls._from_contents(stored)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or is not a result: {error}") from error
        raise ValueError(f"{path} is in format {version}: upgrade fovtransforms")

    def _contents(self) -> dict[str, Any]:
        return {
            "fovtransforms_format": FORMAT_VERSION,
            "protocol": asdict(self.protocol),
            "model": self.model,
            "surrogate": self.surrogate,
            "data": self.data,
            "findings": [finding._asdict() for finding in self.findings],
            "notes": self.notes,
            "reused": self.reused,
            "versions": self.versions,
            "finished": self.finished,
            "records": self.records,
            "attacked": [{"eps": eps, "records": rows} for eps, rows in self.attacked.items()],
        }

    @classmethod
    def _from_contents(cls, stored: dict[str, Any]) -> "Result":
        return cls(
            Protocol(**stored["protocol"]),
            stored["model"],
            stored["data"],
            _as_arrays(stored["records"]),
            {entry["eps"]: _as_arrays(entry["records"]) for entry in stored["attacked"]},
            tuple(Finding(**finding) for finding in stored["findings"]),
            stored.get("surrogate"),
            tuple(stored.get("notes", ())),
            stored.get("reused", {}),
            stored.get("versions", {}),
            stored.get("finished", 0.0),
        )


def _as_arrays(columns: dict[str, list]) -> Records:
    return {name: np.asarray(column) for name, column in columns.items()}


def group_by(results: Sequence[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    """Results with equal keys, in the order in which each key first appears."""
    groups: dict[Hashable, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return list(groups.values())


def current_versions(protocol: Protocol) -> dict[str, int]:
    """Today's version of each measure that `protocol` uses."""
    versions = {"scoring": MEASURE_VERSIONS["scoring"]}
    if protocol.certify_sigma:
        versions["certify"] = MEASURE_VERSIONS["certify"]
    if protocol.attack and protocol.check:
        versions["check"] = MEASURE_VERSIONS["check"]
    if attack := protocol.known_attack:
        versions[str(protocol.attack)] = attack.version
    if protocol.attack == "adaptive":
        versions["apgd"] = ATTACKS["apgd"].version
    return versions
