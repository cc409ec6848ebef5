"""The classes of ImageNet and ImageNet-A."""

from importlib import resources


def imagenet_classes() -> list[str]:
    """The 1,000 WordNet ids of ILSVRC 2012, in the order of pretrained models' outputs."""
    return resources.files(__package__).joinpath("imagenet_classes.txt").read_text().split()


def imagenet_a_classes() -> list[str]:
    """The 200 of them that ImageNet-A (Hendrycks et al. 2021) has, in the same order."""
    return resources.files(__package__).joinpath("imagenet_a_classes.txt").read_text().split()
