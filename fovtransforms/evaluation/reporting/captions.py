"""How tables and plots group results, and what they call them."""

from collections.abc import Callable, Hashable, Sequence

from ..protocol import Protocol
from ..results import Result

NORM_NAMES = {"linf": "L∞", "l2": "L2"}
_ATTACK_NAMES = {"autoattack": "AutoAttack", "adaptive": "Adaptive"}


def group_by(results: Sequence[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    """Results with equal keys, in the order in which each key first appears."""
    groups: dict[Hashable, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return list(groups.values())


def same_subject(result: Result) -> Hashable:
    """Equal for results of one model, looking in one way, at the same images."""
    model, views = result.model, describe_views(result.protocol)
    return model["digest"], model["size"], model["preset"], result.data["clean_digest"], views


def describe_views(protocol: Protocol) -> str:
    fixations = {
        None: "",
        "center": "centre fixation",
        "five": "five fixed fixations",
        "scanpath": f"scanpaths of {protocol.fixation_count}",
        "oracle": "49-point oracle (upper bound)",
    }
    distance, when = protocol.viewing_distance, " first" if protocol.downsample_first else ""
    subsets = {
        None: "",
        "imagenet-a": "ImageNet-A's classes",
        "all": "not ImageNet-A's classes only",
    }
    parts = [
        fixations[protocol.fixations],
        "" if distance is None else f"viewing distance {distance}",
        {None: "", True: "frozen noise", False: "no test noise"}[protocol.test_noise],
        "affine views" if protocol.affine_views else "",
        f"downsampled to {protocol.downsample}{when}" if protocol.downsample else "",
        subsets[protocol.class_subset],
        f"seed {protocol.seed}" if protocol.seed else "",
    ]
    return ", ".join(filter(None, parts))


def attack_name(attack: str) -> str:
    return _ATTACK_NAMES.get(attack, attack.upper().replace("_", "-"))


def describe_attack(protocol: Protocol, transfer: bool = False) -> str:
    name = f"{attack_name(str(protocol.attack))}-{protocol.steps}"
    frozen = "frozen scanpaths" if protocol.fixations == "scanpath" else ""
    parts = [
        f"{name}, {NORM_NAMES[protocol.norm]}",
        "" if protocol.step_size is None else f"steps of {describe_budget(protocol.step_size)}",
        f"{protocol.queries} queries" if protocol.attack == "autoattack" else "",
        f"EOT-{protocol.eot}" if protocol.eot > 1 else "",
        "straight-through" if protocol.straight_through else "",
        "" if transfer else frozen if protocol.freeze_fixations else "fixations chosen anew",
    ]
    return ", ".join(filter(None, parts))


def describe_budget(eps: float) -> str:
    """A decimal, or "8/255" if that is the shorter way to write it exactly."""
    levels, decimal = eps * 255, f"{eps:.6g}"
    is_whole = abs(levels - round(levels)) < 1e-9
    return f"{round(levels)}/255" if is_whole and float(decimal) != eps else decimal
