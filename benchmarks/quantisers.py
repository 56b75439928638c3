"""The archive's peers. Each returns its reconstruction and its bytes a tuple, codebooks included."""

from functools import partial

import faiss
import numpy as np

from benchmarks.workloads import KDD_SECTION


def relative_error(X, approximation):
    squares = [np.einsum("ij,ij->", part, part, dtype=np.float64) for part in (X - approximation, X - X.mean(axis=0))]
    return float(np.sqrt(squares[0] / squares[1]))


def sections(X):
    return [X[start : start + KDD_SECTION] for start in range(0, len(X), KDD_SECTION)]


def trained_rq(section, books=4, bits=8):
    """faiss RQ at its fastest, with beam 1 and plain k-means, and its codes."""
    quantiser = faiss.ResidualQuantizer(section.shape[1], books, bits)
    quantiser.train_type, quantiser.max_beam_size, quantiser.cp.min_points_per_centroid = 0, 1, 1
    quantiser.train(section)
    return quantiser, quantiser.compute_codes(section)


def rq(section, books=4, bits=8):
    quantiser, codes = trained_rq(section, books, bits)
    return quantiser.decode(codes), (codes.nbytes + 4 * quantiser.codebooks.size()) / len(section)


def pq(section, parts, bits):
    padded = np.pad(section, ((0, 0), (0, -section.shape[1] % parts)))
    quantiser = faiss.ProductQuantizer(padded.shape[1], parts, bits)
    quantiser.cp.min_points_per_centroid = 1
    quantiser.train(padded)
    codes = quantiser.compute_codes(padded)
    return quantiser.decode(codes)[:, : section.shape[1]], codes.shape[1] + 4 * section.shape[1] * 2**bits / len(
        section
    )


def rabitq(section, bits):
    """RaBitQ after the random rotation that it assumes, shrunk by the one factor that leaves the least error."""
    (tuples, width), mean = section.shape, section.mean(axis=0)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0].astype(np.float32)
    rotated, index = (section - mean) @ rotation, faiss.IndexRaBitQ(width, faiss.METRIC_INNER_PRODUCT, bits)
    index.qb = 0
    index.train(rotated)
    if bits == 1:
        restored = index.sa_decode(index.sa_encode(rotated))
    else:
        # Its decoder reads only the first bit, but its products with the axes use them all.
        index.add(rotated)
        products, found = index.search(np.eye(width, dtype=np.float32), tuples)
        restored = np.take_along_axis(products, np.argsort(found, axis=1), axis=1).T
    restored *= (restored * rotated).sum(dtype=np.float64) / np.square(restored).sum(dtype=np.float64)
    return restored @ rotation.T + mean, index.sa_code_size()


def pca(section, components):
    """Scores and directions as float16."""
    centred = section - section.mean(axis=0)
    directions = np.linalg.eigh((centred.T @ centred).astype(np.float64))[1][:, ::-1][:, :components].astype(np.float16)
    scores = (centred @ directions.astype(np.float32)).astype(np.float16)
    restored = scores.astype(np.float32) @ directions.T.astype(np.float32) + section.mean(axis=0)
    return restored, (scores.nbytes + directions.nbytes) / len(section)


def within(section, budget, quick):
    """Each peer in its shapes that come closest to `budget` bytes a tuple: (name, call) pairs."""
    tuples, width = section.shape
    for bits in (3, 4) if quick else (3, 4, 5, 6, 8):
        book = 4 * width * 2**bits / tuples
        if books := min(round(budget / (book + bits / 8)), 64):
            yield "faiss RQ", partial(rq, books=books, bits=bits)
        if (parts := min(round((budget - book) * 8 / bits), width)) > 0:
            # Parts of equal width, so that none holds only padding.
            yield "faiss PQ", partial(pq, parts=-(-width // -(-width // parts)), bits=bits)
    yield "faiss RaBitQ", partial(rabitq, bits=int(np.clip(round((budget - 20) * 8 / width), 1, 8)))
    yield "PCA", partial(pca, components=max(round(budget / (2 + 2 * width / tuples)), 1))
