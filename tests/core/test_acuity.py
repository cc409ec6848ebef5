import numpy as np
import pytest
import scipy.stats

from fovtransforms import functional as F

PUBLISHED = {
    224: (
        [15, 31, 48, 64, 87, 123, 224],
        [0.780725, 0.439380, 0.238273, 0.151648, 0.113995, 0.075454, 0.035525],
        [14, 28, 49, 81, 113, 224],
        [0.031325, 0.075720, 0.099169, 0.108198, 0.113349, 0.117233],
        22,
    ),
    32: (
        [2, 4, 6, 8, 13, 32],
        [0.885365, 0.525929, 0.312415, 0.187932, 0.123483, 0.046186],
        [2, 4, 8, 12, 32],
        [0.017601, 0.068867, 0.098797, 0.108701, 0.116320],
        4,
    ),
}


def curves(field):
    def density(scale):
        e = np.arange(field) / field
        heavier = np.maximum(
            scipy.stats.laplace.pdf(e, 0, scale), scipy.stats.cauchy.pdf(e, 0, 2.5 * scale)
        )
        return heavier / max(heavier.max(), 1)

    return density(0.12), 0.12 * (1 - density(0.09))


def half_widths(falling):
    """By NumPy's own histogram rules."""
    bins = max(len(np.histogram_bin_edges(falling, rule)) - 1 for rule in ("fd", "sturges"))
    edges = [0]
    for count in np.histogram(falling, bins)[0][::-1].cumsum():
        if count - edges[-1] >= max(len(falling) // 16, 1):
            edges.append(count)
    return edges[1:]


@pytest.mark.parametrize("field", PUBLISHED)
def test_published_tables(field):
    colour, grey, radius = F.acuity_tables(field)
    found = colour[:, 0], colour[:, 1], grey[:, 0], grey[:, 1], radius
    for values, expected in zip(found, PUBLISHED[field], strict=True):
        np.testing.assert_allclose(values, expected, atol=1e-6)


def test_rings_follow_numpy_at_every_size():
    for field in [*range(1, 520), 1024, 1920, 2240, 4032, 32768]:
        colour, grey = curves(field)
        for table, curve, sign in zip(
            F.acuity_tables(field)[:2], (colour, grey), (1, -1), strict=True
        ):
            edges = half_widths(sign * curve)
            assert table[:, 0].tolist() == edges, field
            means = np.array([ring.mean() for ring in np.split(curve, edges[:-1])])
            np.testing.assert_allclose(table[:, 1], means, atol=1e-12)
            np.testing.assert_allclose(table[:, 2], 0.05 * field * (1 - means) + 1e-5)


def test_smooth_tables_are_the_curves():
    colour, grey, radius = F.acuity_tables(224, quantize=False)
    np.testing.assert_allclose([colour[:, 1], grey[:, 1]], curves(224), atol=1e-12)
    assert radius == 24
