"""Pack class folders, or a whole data set, into WebDataset shards or FFCV files."""

import argparse
import sys

from fovtransforms.datasets import FORMATS, pack


def main() -> None:
    defaults = pack.__kwdefaults__ or {}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="class folders, or a root with train, val and test parts")
    parser.add_argument("output", help="a new path, which appears once it is complete")
    parser.add_argument("--format", choices=FORMATS, default="webdataset")
    for name, meaning in {
        "short_side": "shrink larger images to this; 0 shrinks none (default: %(default)s)",
        "quality": "JPEG quality of shrunk images (default: %(default)s)",
        "shard_size": "samples per WebDataset shard (default: %(default)s)",
        "workers": "encoding processes (default: one per core)",
    }.items():
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, type=int, default=defaults[name], metavar="N", help=meaning)
    arguments = parser.parse_args()
    try:
        pack(**vars(arguments))
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"pack.py: {error}")
    except KeyboardInterrupt:
        sys.exit("pack.py: interrupted; nothing was written.")
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
