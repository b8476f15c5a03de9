"""Every metric of one layer at once."""

from xlmindic.metrics.angles import angle_metrics
from xlmindic.metrics.arrays import Vectors, as_parallel
from xlmindic.metrics.estimate import Estimate
from xlmindic.metrics.kernel_alignment import FEWEST_SENTENCES, cka_metrics
from xlmindic.metrics.neighbours import neighbour_metrics
from xlmindic.metrics.tiles import local_mesh, replicate


def all_metrics(vectors: Vectors) -> dict[str, Estimate]:
    """Every metric by its name in geometry.csv. The metrics share work, so this is the fastest way.

    The names are anisotropy, cosine, cosine_centred, gamma, phi, retrieval, cka and cka_debiased.
    """
    mesh = local_mesh()
    array = replicate(as_parallel(vectors, FEWEST_SENTENCES), mesh)
    return angle_metrics(array) | neighbour_metrics(array, mesh) | cka_metrics(array, mesh)
