"""Accuracy on clean, attacked and corrupted images, and certified accuracy.

A `Protocol` says what to measure, `evaluate` measures it, and a `Result` holds it:

```python
data = load_splits("imagenet", root)
protocol = Protocol(fixations="five", attack="apgd", budgets=(0.002, 0.004))
result = evaluate("runs/rblur", data.test_subset, protocol, "results")
print(result.accuracy(), result.accuracy(0.004), result.findings)
```

`evaluate_transfer` makes the attack on a surrogate instead, and shows it to several models.
"""

from ..datasets.derived.corrupted import (
    CORRUPTION_GROUPS,
    CORRUPTIONS,
    SCORED_CORRUPTIONS,
    SEVERITIES,
)
from ..datasets.derived.corrupted_copies import write_corrupted
from ..models.weights.opening import open_model
from .attack_table import TRANSFER_ATTACKS
from .certification import certify
from .engine.idle_options import IdleOptionWarning
from .engine.scoring import oracle_grid
from .evaluator import evaluate, evaluate_models
from .fixation_maps import (
    FixationCounts,
    FixationMaps,
    count_fixations,
    draw_fixation_map,
    fixation_maps,
)
from .occlusion import draw_occlusion_map, occlusion_map
from .output_folder import load_results
from .protocol import Protocol
from .reporting.report import report, write_report
from .results import Accuracy, Finding, Result
from .transfer import evaluate_transfer
from .variants import Variant

__all__ = [
    "CORRUPTIONS",
    "CORRUPTION_GROUPS",
    "SCORED_CORRUPTIONS",
    "SEVERITIES",
    "TRANSFER_ATTACKS",
    "Accuracy",
    "Finding",
    "FixationCounts",
    "FixationMaps",
    "IdleOptionWarning",
    "Protocol",
    "Result",
    "Variant",
    "certify",
    "count_fixations",
    "draw_fixation_map",
    "draw_occlusion_map",
    "evaluate",
    "evaluate_models",
    "evaluate_transfer",
    "fixation_maps",
    "load_results",
    "occlusion_map",
    "open_model",
    "oracle_grid",
    "report",
    "write_corrupted",
    "write_report",
]
