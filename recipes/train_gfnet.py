"""Train GFNet through its four stages. The same command resumes a job that was stopped.

torchrun --nproc-per-node 4 recipes/train_gfnet.py --data DIR --output DIR
"""

from fovtransforms.cli.train_active import gfnet_main

if __name__ == "__main__":
    gfnet_main(__doc__)
