"""Draw where a FALcon or a GFNet looked in some images, and what it concluded.

python recipes/show_glimpses.py RUN --data DIR --output looks.png
"""

from pathlib import Path

import torch

from fovtransforms import datasets, models
from fovtransforms._utils.arguments import make_parser, new_path, plain_errors
from fovtransforms.models.active import draw_prediction


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a run folder or a checkpoint")
    add("--data", required=True, help="class folders, a data set, or a pack")
    add("--output", required=True, type=new_path, help="the picture to write")
    add("--count", type=int, default=6, help="images, spread evenly over the data (%(default)s)")
    arguments = parser.parse_args()
    if not 1 <= arguments.count <= 100:
        parser.error("--count must be from 1 to 100")

    with plain_errors(), torch.no_grad():
        model = models.load(arguments.model)
        if not isinstance(model, models.Falcon | models.GFNet):
            raise ValueError(f"{arguments.model} holds neither a FALcon nor a GFNet")
        samples = datasets.open_samples(arguments.data)
        [(images, labels)] = datasets.make_loader(
            samples.spread(arguments.count),
            batch_size=arguments.count,
            train=False,
            size=model.config.size,
            preset=model.preset,
            workers=0,
        )
        titles = [samples.classes[label] for label in labels]
        draw_prediction(images, model.predict(images), model.classes, titles).save(arguments.output)
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
