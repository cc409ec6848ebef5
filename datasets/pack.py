"""Pack a data set into WebDataset shards or FFCV files, as `fovtransforms pack` does."""

from fovtransforms._utils.arguments import plain_errors
from fovtransforms.cli.pack import main

if __name__ == "__main__":
    with plain_errors():
        main(prog="pack.py")
