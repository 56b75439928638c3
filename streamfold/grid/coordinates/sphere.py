"""Places on the Earth. Longitude wraps at the date line, and a degree of it shrinks towards the poles."""

import numpy as np

from streamfold.kernels import kernel


def on_sphere(degrees: np.ndarray, latitude: int) -> np.ndarray:
    """Places as points in space, a degree of latitude being about 1. `latitude` says which column that is."""
    points = np.empty((len(degrees), 3))
    _on_sphere(degrees, latitude, points)
    return points


@kernel
def turned(longitudes: np.ndarray) -> np.ndarray:
    """From -180..180 to 0..360, and back. Places that one of the two scales cuts apart are together on the other."""
    return longitudes + 360.0 * (longitudes < 0) - 360.0 * (longitudes > 180)


def mean_places(degrees: np.ndarray, bounds: np.ndarray, latitude: int) -> np.ndarray:
    """The mean place of the rows between each two `bounds`; NaN where none has a place."""
    groups = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    placed, order = np.isfinite(degrees).all(axis=1), [latitude, 1 - latitude]
    degrees, groups = degrees[placed][:, order], groups[placed]
    with np.errstate(invalid="ignore"):
        counts = np.bincount(groups, minlength=len(bounds) - 1)
        x, y, z, most = (
            np.bincount(groups, part, len(counts)) / counts for part in (*on_sphere(degrees, 0).T, degrees[:, 1])
        )
    east = np.degrees(np.arctan2(y, x))
    north = np.degrees(np.arctan2(z, np.hypot(x, y)))
    return np.column_stack([north, east + 360 * ((most > 180) & (east < 0))])[:, order]


@kernel
def _on_sphere(degrees: np.ndarray, latitude: int, points: np.ndarray) -> None:
    radius = 180 / np.pi
    for i in range(len(degrees)):
        north, east = degrees[i, latitude] / radius, degrees[i, 1 - latitude] / radius
        across = radius * np.cos(north)
        points[i, 0], points[i, 1], points[i, 2] = across * np.cos(east), across * np.sin(east), radius * np.sin(north)
