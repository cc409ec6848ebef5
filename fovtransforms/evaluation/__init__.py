"""Accuracy on clean, attacked and corrupted images, and certified accuracy.

A `Protocol` says what to measure, `evaluate` measures it, and a `Result` holds it::

    data = load_splits("imagenet", root)
    protocol = Protocol(fixations="five", attack="apgd", budgets=(0.002, 0.004))
    result = evaluate("runs/rblur", data.test_subset, protocol, "results")
    print(result.accuracy(), result.accuracy(0.004), result.findings)
"""

from .certification import certify
from .corrupted_sets import write_corrupted
from .corruptions import CORRUPTION_GROUPS, CORRUPTIONS, SCORED_CORRUPTIONS, SEVERITIES
from .evaluator import evaluate
from .measures import oracle_grid
from .protocol import Protocol
from .reports import report, write_report
from .results import Accuracy, Finding, Result, load_results
from .subjects import open_model

__all__ = [
    "CORRUPTIONS",
    "CORRUPTION_GROUPS",
    "SCORED_CORRUPTIONS",
    "SEVERITIES",
    "Accuracy",
    "Finding",
    "Protocol",
    "Result",
    "certify",
    "evaluate",
    "load_results",
    "open_model",
    "oracle_grid",
    "report",
    "write_corrupted",
    "write_report",
]
