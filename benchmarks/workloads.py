"""The data that benchmarks run on. Public sets are read from ../shared/data."""

from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.csv
import scipy.sparse as sp

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
KDD_FILE = DATA / "kdd99" / "kddcup.data_10_percent.gz"
KDD_SECTION = 39_187


@cache
def kdd(shuffled=True):
    """KDD Cup 1999 and its labels: strings one-hot, each column with mean 0 and variance 1/118, float32."""
    table = pyarrow.csv.read_csv(KDD_FILE, pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 27))
    columns = []
    for column in table.columns[:-1]:
        if column.type == "string":
            codes = column.combine_chunks().dictionary_encode().indices.to_numpy()
            columns += [codes == code for code in range(codes.max() + 1)]
        else:
            columns.append(column.to_numpy())
    X = np.stack([(_standardised(column) / np.sqrt(len(columns))).astype(np.float32) for column in columns], axis=1)
    labels = table.columns[-1].combine_chunks().dictionary_encode().indices.to_numpy()
    order = np.random.default_rng(0).permutation(len(X)) if shuffled else slice(None)
    return X[order], labels[order]


@cache
def gas_drift():
    """Gas sensor readings and their labels: dense float32, each column standardised."""
    X, labels = svmlight("gas-drift/gas-drift.svm.gz")
    return _standardised(X.toarray()).astype(np.float32), labels


@cache
def reuters():
    """Reuters-21578 as float32 CSR, and each story's combination of topics (0 means none)."""
    X, labels = svmlight("reuters/reuters21578.svm.gz")
    parts = X.data.astype(np.float32), X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return sp.csr_array(parts, shape=X.shape), labels


@cache
def embeddings():
    """Sentence embeddings of Reuters stories, and their topics."""
    with np.load(DATA / "embeddings" / "reuters-minilm.npz") as arrays:
        return arrays["X"].astype(np.float32), arrays["topic"]


def noise(tuples, columns, seed=0):
    return np.random.default_rng(seed).standard_normal((tuples, columns), dtype=np.float32)


@cache
def shape(name):
    """A labelled shape set, with -1 for noise."""
    table = pyarrow.csv.read_csv(DATA / "shapes" / f"{name}.csv")
    names = np.array(table.columns[-1].cast("string").to_pylist())
    labels = np.where(names == "noise", -1, np.unique(names, return_inverse=True)[1])
    return np.stack([column.to_numpy() for column in table.columns[:-1]], axis=1).astype(np.float64), labels


def labelled(name):
    """A set of Gagolewski's suite, and its labels. The columns of a real table are standardised."""
    *columns, labels = (column.to_numpy() for column in pyarrow.csv.read_csv(DATA / "labelled" / name).columns)
    X = np.stack(columns, axis=1).astype(np.float64)
    return _standardised(X) if len(columns) > 3 else X, labels


def shapes_stream(tuples=1_000_000, seed=0):
    """Points drawn from Chameleon t7, scaled to the unit square, with jitter; and their labels."""
    X, labels = shape("chameleon-t7-10k")
    random = np.random.default_rng(seed)
    drawn = random.integers(len(X), size=tuples)
    return ((X - X.min(0)) / np.ptp(X, axis=0))[drawn] + random.normal(0, 0.002, (tuples, 2)), labels[drawn]


def _standardised(X):
    deviation = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(deviation > 0, deviation, 1)


def svmlight(name):
    from sklearn.datasets import load_svmlight_file

    X, labels = load_svmlight_file(str(DATA / name))
    return X, labels.astype(np.int64)
