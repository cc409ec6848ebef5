"""Looking at a loader's batches, whose last field is the images' ids."""

import torch


def ids_of(batches):
    return [id for *_, ids in batches for id in ids.tolist()]


def assert_same(first, second):
    torch.testing.assert_close(list(first), list(second), rtol=0, atol=0)
