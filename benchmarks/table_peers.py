"""What a table takes with the best tools for tables: Parquet, pcodec and SZ3."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pcodec import ChunkConfig, standalone
from pysz import sz, szConfig, szErrorBoundMode


def parquet_size(table):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.tell()


def pcodec_size(table):
    """Each whole column on its own. Text is integer codes, and its distinct values in zstd."""
    return sum(_exact(column.combine_chunks()) for column in table.columns)


def rounded_size(table, errors):
    """Columns with `errors` as multiples of twice that, in pcodec; the rest exactly."""
    size = pcodec_size(table.drop_columns(list(errors)))
    for name, error in errors.items():
        values, nulls = _filled(table[name].combine_chunks())
        size += nulls + _pcodec(np.rint(values / (2 * error)).astype(np.int64))
    return size


def sz3_size(table, errors):
    """Columns with `errors` in SZ3, one by one or as one matrix, whichever is smaller; the rest exactly, in pcodec."""
    values, nulls = zip(*(_filled(table[name].combine_chunks()) for name in errors), strict=True)
    scaled = np.array(values, np.float64) / np.array(list(errors.values()))[:, None]
    lossy = min(sum(len(sz3(one, 1.0)) for one in scaled), len(sz3(scaled, 1.0)), len(sz3(scaled.T, 1.0)))
    return lossy + sum(nulls) + pcodec_size(table.drop_columns(list(errors)))


def _pcodec(values):
    return len(standalone.simple_compress(np.ascontiguousarray(values), ChunkConfig()))


def sz3(values, error):
    config = szConfig()
    config.errorBoundMode, config.absErrorBound = szErrorBoundMode.ABS, error
    return sz.compress(np.ascontiguousarray(values), config)[0]


def _filled(array):
    """The values, with each null as the value before it, and the bytes that say where the nulls are."""
    nulls = np.packbits(array.is_null().to_numpy(zero_copy_only=False))
    values = pc.fill_null_backward(pc.fill_null_forward(array)).to_numpy(zero_copy_only=False)
    return values, len(pa.compress(nulls, "zstd")) if array.null_count else 0


def _exact(array):
    if array.null_count == len(array):
        return 0
    if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        coded = array.dictionary_encode()
        return len(pa.compress("\0".join(coded.dictionary.to_pylist()).encode(), "zstd")) + _exact(coded.indices)
    values, nulls = _filled(array.view(f"i{array.type.bit_width // 8}") if pa.types.is_temporal(array.type) else array)
    return nulls + _pcodec(values.astype(np.int32) if values.itemsize == 1 else values)
