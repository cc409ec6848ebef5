"""Train the gaze model that chooses fixations. The same command resumes a job that was stopped.

python recipes/train_gaze.py runs/rblur --data /data/salicon --output runs/rblur-gaze
"""

from pathlib import Path

from fovtransforms._utils.arguments import make_parser, number
from fovtransforms.cli import training_flags
from fovtransforms.training.gaze import GazeSettings, train_gaze


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("classifier", type=Path, help="the run or checkpoint whose trunk it reads")
    parser.add_argument("--data", required=True, type=Path, help="holds images/ and fixations/")
    parser.add_argument("--output", required=True, type=Path, help="the run folder")
    add = parser.add_argument_group("training (by default, the paper's)").add_argument
    add("--epochs", type=int)
    add("--batch-size", type=int, help="over all ranks")
    add("--lr", type=number, help="at first; it falls tenfold after each fifth of the run")
    add("--seed", type=int)
    training_flags.run_job(train_gaze, GazeSettings, parser, inputs=["classifier"])


if __name__ == "__main__":
    main()
