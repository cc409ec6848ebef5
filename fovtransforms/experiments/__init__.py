"""The papers' tables and figures, as rows of data over the training and evaluation code.

An `Experiment` is panels of cells. Each cell is a `Measure`, which names the models and trials that
it needs, and a `Study` trains and runs those that its folder does not yet hold:

```python
study = Study("paper", {"ecoset": "/data/ecoset", "imagenet": ..., "salicon": ...})
print(plan([EXPERIMENTS["table1"]], study))
print(reproduce(EXPERIMENTS["table1"], study))
```

Before reproducing several, give `study.expect` the `needs` of them all, so that they share attacks.
"""

from .active import paper as active_paper
from .panels import Experiment
from .planning import plan
from .rblur import paper as rblur_paper
from .rblur.pictures import draw_scanpath
from .reproduction import reproduce
from .scales import SMALL, Scale
from .study import Study

EXPERIMENTS = rblur_paper.EXPERIMENTS | active_paper.EXPERIMENTS
"""Every `Experiment` by name: the R-Blur paper's "table1", and the other's "active-table1"."""

__all__ = [
    "EXPERIMENTS",
    "SMALL",
    "Experiment",
    "Scale",
    "Study",
    "draw_scanpath",
    "plan",
    "reproduce",
]
