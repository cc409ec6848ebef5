import pytest
from support.training_jobs import write_images


@pytest.fixture(scope="session")
def four_colours(tmp_path_factory):
    """A data set laid out as ImageNet is, whose four classes differ in colour."""
    return write_images(tmp_path_factory.mktemp("four_colours"))
