"""Generated tables of every type, and a comparison that sees every bit."""

from decimal import Decimal

import numpy as np
import pyarrow as pa

WHOLE_TYPES = [
    *map(pa.type_for_alias, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "date32", "duration[ns]")),
    pa.timestamp("ns"),
    pa.timestamp("s", "Europe/Oslo"),
]
FLOAT_TYPES = [pa.float16(), pa.float32(), pa.float64()]
SHAPES = [
    *("constant", "counter", "walk", "noise", "all bits", "extremes", "spikes", "rare", "level shift"),
    *("late scale", "strided", "marker", "by key", "linear", "copy", "smooth", "curve", "turns", "nearly strided"),
]


def integers(random, shape, size, earlier):
    """int64 values of one of the SHAPES. Some follow the `earlier` ones."""
    other = earlier[random.integers(len(earlier))] if earlier else np.zeros(size, np.int64)
    noise, late = random.integers(-50, 50, size), np.arange(size) >= 0.9 * size
    limits = np.iinfo(np.int64)
    anything = random.integers(limits.min, limits.max, max(size, 40), endpoint=True)
    return {
        "constant": lambda: np.full(size, anything[0]),
        "counter": lambda: np.arange(size) + anything[0] // 2,
        "walk": lambda: np.cumsum(noise),
        "noise": lambda: noise // random.integers(1, 30),
        "all bits": lambda: anything[:size] >> random.integers(0, 64, size),
        "extremes": lambda: random.choice([limits.min, limits.max, 0, -1, limits.min + 1], size),
        "spikes": lambda: np.where(random.random(size) < 0.8, random.choice(anything[:40] >> 40, size), noise**3),
        "rare": lambda: np.where(random.random(size) < 0.01, noise, 0),
        "level shift": lambda: noise + late * 2**55,
        "late scale": lambda: np.where(late, noise, noise * 1000),
        "strided": lambda: noise * 60 + 7 + (np.arange(size) == size - 2),
        "marker": lambda: np.where(random.random(size) < 0.1, -9999, noise),
        "by key": lambda: anything[other % 40] // 2**30 + noise // 25,
        "linear": lambda: other * 3 + (earlier[-1] // 7 if earlier else 0) + noise // 40,
        "copy": lambda: other,
        "smooth": lambda: np.cumsum(np.cumsum(noise)),
        "curve": lambda: (np.sin(np.arange(size) / 200) * 2**50).astype(np.int64),
        "turns": lambda: anything[np.arange(size) % 5] // 2**40 + np.arange(size) // 3,
        "nearly strided": lambda: (anything[:size] >> 30) * 10**6 + noise // 20,
    }[shape]()


def _floats(random, values, kind):
    dtype = np.dtype(f"f{kind.bit_width // 8}")
    with np.errstate(all="ignore"):
        floats = [
            lambda: (values / 10.0 ** random.integers(5)).astype(dtype),
            lambda: (values * 0.01).astype(dtype),
            lambda: (values / 100).astype(np.float32).astype(dtype),
            lambda: (values * np.pi).astype(dtype),
            lambda: values.astype(f"i{dtype.itemsize}").view(dtype),
        ][random.integers(5)]()
    odd = random.random(len(values)) < random.choice([0, 0.01, 0.5])
    floats[odd] = random.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0, 5e-324, 1 / 3], odd.sum())
    return floats


def column(random, values):
    """The values in a type drawn at random, with nulls as often as not."""
    size = len(values)
    mask = random.random(size) < random.choice([0, 0, 0, 0.02, 0.5, 0.99, 1])
    family = random.choice(["whole"] * 3 + ["float"] * 3 + ["text"] * 2 + ["other"] * 2)
    if family == "whole":
        kind = WHOLE_TYPES[random.integers(len(WHOLE_TYPES))]
        return pa.array(values.astype(f"i{kind.bit_width // 8}"), mask=mask).view(kind)
    if family == "float":
        return pa.array(_floats(random, values, FLOAT_TYPES[random.integers(3)]), mask=mask)
    if family == "text":
        pattern = random.choice(["{}", "é\0{:x}", "{:022}", ""])
        kind = random.choice([pa.string(), pa.large_string(), pa.binary(), pa.string_view()])
        return pa.array([pattern.format(value) for value in values.tolist()], pa.string(), mask=mask).cast(kind)
    whole, nulls = pa.array(values, mask=mask), pa.array(mask)
    codes = pa.array((values % 3).astype(np.int8), mask=mask)
    return [
        lambda: pa.array(values % 2 == 0, mask=mask),
        lambda: pa.array([Decimal(value).scaleb(-2) for value in values.tolist()], pa.decimal128(30, 2), mask=mask),
        lambda: pa.array([Decimal(value * 10**9) for value in values.tolist()], pa.decimal256(50, 0), mask=mask),
        lambda: pa.DictionaryArray.from_arrays(codes, ["low", "high", "middle", "unused"], ordered=True),
        lambda: whole.dictionary_encode(),
        lambda: pa.FixedSizeListArray.from_arrays(pa.array(np.repeat(values, 3) / 4), 3, mask=nulls),
        lambda: pa.FixedSizeListArray.from_arrays(pa.array(np.repeat(values, 20)), 20, mask=nulls),
        lambda: pa.array([["a", None][: value % 3] for value in values.tolist()], pa.list_(pa.string()), mask=mask),
        lambda: pa.array([value.tobytes() for value in values], pa.binary(8), mask=mask),
        lambda: pa.StructArray.from_arrays([whole], ["a"], mask=nulls),
        lambda: pa.nulls(size),
        lambda: pa.FixedSizeListArray.from_arrays(
            np.tile(values[:1].sum() * np.arange(270) % 997, size), 270, mask=nulls
        ),
    ][random.integers(12)]()


def table(seed, size, shapes, repeats=False):
    random, made = np.random.default_rng(seed), []
    for shape in shapes:
        made.append(integers(random, shape, size, made))
    found = pa.table({f"c{place}": column(random, values) for place, values in enumerate(made)})
    if repeats and size:
        rows = np.sort(random.integers(size // 4 + 1, size=size))
        found = pa.concat_tables([found.slice(row, 1) for row in rows]).combine_chunks()
        found = found.append_column("time", pa.array(np.cumsum(random.integers(1, 9, size))))
    return found


def assert_same(found, wanted):
    assert found.schema == wanted.schema and found.num_rows == wanted.num_rows
    found.validate(full=True)
    for name, ours, theirs in zip(wanted.column_names, found.columns, wanted.columns, strict=True):
        if pa.types.is_floating(ours.type):
            bits = pa.type_for_alias(f"i{ours.type.bit_width // 8}")
            ours, theirs = (floats.combine_chunks().view(bits) for floats in (ours, theirs))
        assert ours.equals(theirs), name
