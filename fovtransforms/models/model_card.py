"""The README of an exported folder, in the form that the Hugging Face Hub shows."""

import json
from typing import Any

from .. import __version__

_CLASSES_SHOWN = 20

_CARD = """\
---
library_name: fovtransforms
{task}tags:
- pytorch
- foveated-vision
---

# A {kind} made with fovtransforms {version}

`model.safetensors` has the weights, and `config.json` all else that builds the model. Loading runs
no code from this folder. If the config names a front end or a backbone that is not built in, first
import the module that registers it.

`fingerprints.safetensors` has a hash of each training image that is on record, so that evaluation
can leave those out. It tells anyone who has an image whether it was among them, and the model loads
without it.

```python
from fovtransforms import models

model = models.load("path/to/this/folder")
{usage}```

The model takes RGB images `[B, 3, H, W]`, float in [0, 1] or uint8, and normalises them itself.

## Config

```json
{config}
```

## Data, accuracy and licence

The weights do not record these. Whoever shares this model should state here what it was trained
on, what `fovtransforms evaluate` measured on held-out images, and the terms of its use.
"""
_PREDICT = 'models.predict(model, ["photo.jpg"])  # resizes and crops as the config says\n'


def model_card(description: dict[str, Any]) -> str:
    """Markdown for what `checkpoints.describe` returned.

    Users' text stands only in JSON strings, which hold no line break and so cannot end their fence.
    """
    config = dict(description["config"])
    if len(classes := config.get("classes", ())) > _CLASSES_SHOWN:
        config["classes"] = [*classes[:_CLASSES_SHOWN], f"... {len(classes):,} in all"]
    if scanpaths := description.get("scanpaths"):
        config["fixations"] = f"{scanpaths['count']}, chosen by its gaze model"
    classifies = description["kind"] in ("classifier", "falcon", "gfnet")
    return _CARD.format(
        task="pipeline_tag: image-classification\n" if classifies else "",
        kind=description["kind"] if description["kind"] == "classifier" else "model",
        version=__version__,
        usage=_PREDICT if classifies else "",
        config=json.dumps(config, indent=2, ensure_ascii=False),
    )
