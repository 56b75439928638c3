"""Columns take about the bits that they hold, and a reader fetches little besides what it asks for."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from streamfold.factors.columns.decoding import StoredTable, decode, head_size
from streamfold.factors.columns.encoding import encode
from tests.factors.columns.support import SHAPES, assert_same, table

SIZE = 10_000
random = np.random.default_rng(0)
COIN, BYTE, WIDE = (random.integers(2**bits, size=SIZE) for bits in (1, 8, 16))
LEVELS, TURN = random.integers(10**6, size=256), np.arange(SIZE)

#: A name, the columns, and the bits a tuple that they hold.
CASES = [
    ("a walk", [np.cumsum(BYTE - 128)], 8),
    ("decimals", [BYTE / 100], 8),
    ("singles widened to doubles", [(BYTE / 100).astype(np.float32).astype(np.float64)], 8),
    ("halves widened to singles", [random.normal(size=SIZE).astype(np.float16).astype(np.float32)], 13.6),
    ("a converter's steps", [WIDE / 1024 * 3.3 / 7], 17),
    ("milliseconds as nanoseconds", [np.cumsum(BYTE) * 10**6 + COIN], 9),
    ("a smooth curve", [np.rint(np.sin(TURN / 300) * 2**40).astype(np.int64)], 5),
    ("a walk with markers", [np.where(COIN, -9999, np.cumsum(COIN == 0) + BYTE % 4)], 2.2),
    ("zeros and full scale", [np.clip(random.integers(-(2**29), 3 * 2**29, SIZE), 0, 2**30)], 16.5),
    ("sources that take turns", [LEVELS[TURN % 11] + TURN // 11 * 3 + COIN], 1.5),
    ("readings before their device", [LEVELS[BYTE] + TURN // 2000, BYTE.astype(str)], 9.5),
    ("a key of two columns", [BYTE % 16, BYTE // 16, LEVELS[BYTE]], 8.6),
    ("a total", [WIDE, BYTE, 3 * WIDE - BYTE + COIN], 25),
    ("repeated tuples", [np.cumsum(1 + COIN), *(random.normal(size=(5, SIZE // 20)).repeat(20, axis=1))], 15.3),
    ("shared nulls", [pa.array(values, mask=COIN == 1) for values in (BYTE, WIDE >> 8, WIDE & 255)], 13),
    ("constants, counters and copies", [np.full(SIZE, 7), TURN, BYTE, BYTE * 1000, TURN // 999], 8),
    ("UUIDs", [[str(uuid.UUID(bytes=random.bytes(16), version=4)) for _ in TURN]], 140),
]


@pytest.mark.parametrize(("columns", "bits"), [pytest.param(*case[1:], id=case[0]) for case in CASES])
def test_a_table_takes_little_more_than_it_holds(columns, bits):
    given = pa.table({f"c{place}": column for place, column in enumerate(columns)})
    data = encode(given)
    assert_same(decode(data), given)
    assert 8 * len(data) / SIZE < 1.05 * bits + 0.3


def test_long_lists_are_predicted_in_the_direction_in_which_they_are_steady():
    walks = np.cumsum(COIN.reshape(10, -1), axis=1) + LEVELS[:10, None]
    for grid in walks, np.cumsum(COIN.reshape(25, -1), axis=0) + WIDE[:400]:
        given = pa.table({"spectrum": pa.FixedSizeListArray.from_arrays(grid.ravel(), grid.shape[1])})
        assert_same(decode(data := encode(given)), given)
        assert 8 * len(data) / SIZE < 2.5


def test_a_few_tuples_have_little_overhead():
    names = [f"reading_number_{place}" for place in range(12)]
    few = pa.table(list(BYTE[:60].reshape(12, 5) / 10), names)
    assert len(encode(few, known=names)) < 60 + 12 * 13


def test_a_column_is_read_from_few_bytes_even_where_all_are_related():
    walks = np.cumsum(np.random.default_rng(1).integers(100, size=(70, 2000)), axis=0)
    given = pa.table({f"c{place}": values for place, values in enumerate(walks)})
    data, asked = encode(given), []

    def fetch(ranges):
        asked.append(ranges)
        return [data[start:stop] for start, stop in ranges]

    stored = StoredTable(data[: head_size(data[:8])])
    assert stored.schema == given.schema and stored.rows == 2000
    for name in given.column_names:
        assert stored.read(fetch, [name]).equals(given.select([name]))
    assert len(asked) == 70 and 1 < max(map(len, asked)) <= 5


def test_threads_and_chunks_do_not_change_the_bytes():
    tables = [table(seed, 700, SHAPES) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(encode, tables * 2)) == [encode(one) for one in tables] * 2
    plain = pa.table({"a": BYTE / 8, "b": WIDE.astype(str)})
    assert encode(pa.concat_tables([plain[:77], plain[77:]])) == encode(plain)
