"""Write a copy of a GFNet that exits early, within a mean number of multiply-adds an image.

python recipes/calibrate_gfnet.py RUN --data DIR --budget 1.5e9 --output early.pt
"""

from dataclasses import replace
from pathlib import Path

import torch

from fovtransforms import datasets, models
from fovtransforms._utils.arguments import make_parser, new_path, number, plain_errors
from fovtransforms.models.active import calibrate
from fovtransforms.models.image_records import trained_on
from fovtransforms.training.recorded_splits import open_splits


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a run folder or a checkpoint")
    add("--data", required=True, help="its validation split is used, without labels")
    add("--dataset", choices=datasets.DATASETS, default="imagenet", help="as in training")
    add("--budget", required=True, type=number)
    add("--output", required=True, type=new_path, help="the checkpoint to write")
    add("--batch-size", type=int, default=128)
    add("--workers", type=int)
    add("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    with plain_errors():
        model = models.load(arguments.model).to(arguments.device)
        if not isinstance(model, models.GFNet):
            raise ValueError(f"{arguments.model} holds a {type(model).__name__}, not a GFNet")
        # It is surer of its training images, so they would promise too low a cost.
        splits = open_splits(arguments.dataset, arguments.data, arguments.model, trained_on(model))
        loader = datasets.make_loader(
            splits.validation,
            batch_size=arguments.batch_size,
            train=False,
            size=model.config.size,
            preset=model.config.preset,
            workers=arguments.workers,
            device=arguments.device,
        )
        thresholds = calibrate(model, loader, arguments.budget)
        model.config = replace(model.config, exit_thresholds=thresholds)
        models.save(model, arguments.output)
    print(f"Wrote {arguments.output}, with thresholds {', '.join(f'{t:.3g}' for t in thresholds)}")


if __name__ == "__main__":
    main()
