"""Train the gaze model that chooses fixations. The same command resumes a job that was stopped.

python recipes/train_gaze.py runs/rblur --data /data/salicon --output runs/rblur-gaze
"""

import argparse
from pathlib import Path

from fovtransforms.training import command
from fovtransforms.training.gaze import GazeSettings, train_gaze


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("classifier", type=Path, help="the run or checkpoint whose trunk it reads")
    parser.add_argument("--data", required=True, type=Path, help="holds images/ and fixations/")
    parser.add_argument("--output", required=True, type=Path, help="the run folder")
    add = parser.add_argument_group("training (by default, the paper's)").add_argument
    add("--epochs", type=int)
    add("--batch-size", type=int, help="over all ranks")
    add("--lr", type=command.number, help="at first; it falls tenfold after each fifth of the run")
    add("--seed", type=int)
    command.add_job_arguments(parser)

    arguments = command.given_arguments(parser)
    with command.plain_errors():
        options = command.pop_options(arguments)
        names = "classifier", "data", "output", "device", "workers"
        job = {name: arguments.pop(name, None) for name in names}
        train_gaze(settings=GazeSettings(**arguments), options=options, **job)


if __name__ == "__main__":
    main()
