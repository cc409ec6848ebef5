"""Where one model's work is kept, and the result that is made of it."""

import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._utils.digests import digest
from ..._utils.distributed import from_rank_zero, rank
from ...models.image_records import chosen_on
from ..protocol import Protocol
from ..results import OWN_ATTACK_VERSION, SUFFIX, Finding, Result, current_versions
from .behaviour import behaviour_digest
from .evaluation_set import EvaluationSet
from .held_out import kind_of_images, were_trained_on
from .images import Batch, as_float
from .journal import Outcome, Task
from .prepared_model import PreparedModel
from .resizing import crop_fields
from .scoring import Columns
from .session import Session
from .user_code import code_digest

_PROBED_IMAGES = 4
_KNOWN_BY = "name", "digest", "lineage"


class Ledger:
    """One model's part in one call. `asked` is that call's protocol."""

    def __init__(
        self, model: PreparedModel, asked: Protocol, data: EvaluationSet, session: Session
    ) -> None:
        self.model, self.asked, self.data, self.session = model, asked, data, session
        self.labels = data.labels_for(model)
        self._journals = session.output / "journals"
        self._unfinished = self._journals / "unfinished"
        self._to_delete: list[Path] = []
        self._own_versions = {}
        if callable(asked.attack):
            code = code_digest(asked.attack, enter_modules=False)
            self._own_versions[OWN_ATTACK_VERSION] = int(code[:12], 16)

        known_by = model.identity.digest
        if model.has_own_code:
            known_by = digest(known_by, from_rank_zero(self._own_code))
        # A type may name many models at once, but a name that was given stands for one.
        lineage = "named" if model.is_named else model.identity.digest
        self.about: dict[str, Any] = {"name": model.name, "digest": known_by, "lineage": lineage}
        if model.gaze_identity:
            self.about["gaze"] = model.gaze_identity.digest
        if model.crop is None:
            self.about |= {"size": data.images.example(1).shape[3], "preset": "as given"}
        else:
            self.about |= crop_fields(model.crop)

    def _own_code(self) -> tuple[str, str]:
        """Each digest misses some edits: one sees few images, and the other not every setting."""
        code = code_digest(self.model.given)
        images = as_float(self.data.images.example(_PROBED_IMAGES), self.model.protocol)
        folder = self._journals / "behaviours" / self.model.identity.digest
        return code, behaviour_digest(self.model.given, self.model.scored.resize(images), folder)

    def _key(self, protocol: Protocol, surrogate: "Ledger | None" = None) -> str:
        """The name of what this model does under `protocol`, with today's measures."""
        about = {name: value for name, value in self.about.items() if name != "lineage"}
        if not self.model.has_own_code:
            del about["name"]  # It is known for certain without.
        origin = None
        if surrogate is not None:
            origin = surrogate._key(surrogate.model.protocol.unattacked().without("diagnostics"))
        # Fields at their defaults stay out of the key, so a new field leaves old work usable.
        return digest(about, protocol.as_data().changes(), current_versions(protocol), origin)

    def task(
        self,
        protocol: Protocol,
        measure: Callable[[Batch], Columns],
        kind: str = "",
        surrogate: "Ledger | None" = None,
    ) -> Task:
        """A measure under a protocol with at most one budget, and the journal that it may use."""
        if callable(protocol.attack):  # Not every edit of it can be noticed.
            return Task(None, self.labels, measure)
        name = f"{kind or title_of(protocol)} {self._key(protocol, surrogate)}".replace(" ", "-")
        if not (self.model.has_own_code or (surrogate and surrogate.model.has_own_code)):
            return Task(self._journals / name, self.labels, measure)
        job = self._unfinished / digest(self._key(self.asked, surrogate), self.data.about)
        self._to_delete.append(job)
        return Task(job / name, self.labels, measure)

    def save(
        self,
        protocol: Protocol,
        clean: Outcome,
        attacked: Mapping[float, Outcome],
        findings: Sequence[Finding] = (),
        notes: Sequence[str] = (),
        surrogate: "Ledger | None" = None,
    ) -> Result:
        """Store the result under the protocol as it was run, and say what a reader must know."""
        passes = {title_of(protocol.unattacked()): clean}
        passes |= {title_of(replace(protocol, budgets=(eps,))): o for eps, o in attacked.items()}
        images = kind_of_images(
            self.data.samples, self.model.trained_on, self.asked.training_images
        )
        protocol = replace(protocol, training_images=images == "training")
        samples, chosen = self.data.samples, chosen_on(self.model.given)
        chose = samples is not None and bool(were_trained_on(samples, [chosen]).any())
        result = Result(
            protocol.as_data(),
            self.about,
            self.data.describe(clean.records)
            | {"held_out": images == "held out", "chose_epoch": chose},
            clean.records,
            {eps: outcome.records for eps, outcome in attacked.items()},
            tuple(findings),
            None if surrogate is None else {name: surrogate.about[name] for name in _KNOWN_BY},
            (*notes, *self.data.notes_for(self.model)),
            {title: outcome.reused for title, outcome in passes.items() if outcome.reused},
            current_versions(protocol) | self._own_versions,
            time.time(),
        )
        if rank() == 0:
            kind = title_of(protocol).split()[0]
            # A result under another name or path stays, since it may supersede older ones there.
            names = self.model.name, surrogate and surrogate.model.name, result.data["path"]
            key = digest(self._key(protocol, surrogate), result.data["digest"], names)
            self.session.output.mkdir(parents=True, exist_ok=True)
            result.save(self.session.output / f"{kind}-{key}{SUFFIX}")
            if self.session.progress:
                for title, count in result.reused.items():
                    print(f"{self.model.name}, {title}: reused {count:,} images", file=sys.stderr)
        for job in self._to_delete:
            shutil.rmtree(job, ignore_errors=True)  # Another rank may be at it too.
        return result


def title_of(protocol: Protocol) -> str:
    """What a pass is called in progress bars and file names."""
    if protocol.attack:
        name = protocol.attack if protocol.known_attack else "function"
        return f"{name} {protocol.norm} " + " ".join(f"{eps:.4g}" for eps in protocol.budgets)
    if protocol.certify_sigma:
        return "certify"
    return f"{protocol.corruption} {protocol.severity}" if protocol.corruption else "clean"
