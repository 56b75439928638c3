"""`Archive.cluster`: checks what was asked, and picks the method."""

from typing import Any

from streamfold.archive.read.parts import Parts
from streamfold.errors import SettingError
from streamfold.mining.clustering.divisive import divide
from streamfold.mining.clustering.kmeans import kmeans
from streamfold.mining.clustering.result import Clustering
from streamfold.mining.pieces.dataset import Dataset
from streamfold.mining.pieces.space import Space
from streamfold.mining.queries import as_features


def cluster(
    parts: Parts, k: int | None, method: str, refine: bool, init: Any, iterations: int, seed: int
) -> Clustering:
    if method not in ("pddp", "kmeans"):
        raise SettingError(f"There is no clustering method {method!r}: use pddp or kmeans.")
    if init is not None:
        if method != "kmeans":
            raise SettingError('init is where k-means starts: give method="kmeans" too.')
        init, _ = as_features(init, parts.layout)
        if k not in (None, init.shape[0]):
            raise SettingError(f"k is {k}, and init has {init.shape[0]} centroids.")
        k = init.shape[0]
    space = Space(parts)
    space.require(1 if k is None else k, "k")
    data = Dataset(space)
    if method == "pddp":
        return divide(data, k, refine)
    if k is None:
        init = divide(data, None, refine=False).centroids
        k = int(init.shape[0])
    return kmeans(data, k, init, iterations, seed)
