"""Reading: each file format and message form, through to batches, beside the library that only parses it."""

import gzip
import io
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

from benchmarks import workloads
from benchmarks.measure import Row, timed
from benchmarks.table_sets import devices
from streamfold.tuples.messages.blocks import pack
from streamfold.tuples.messages.decoding import decode, infer_profile
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import read

#: Messages in one fetch.
FETCH = 1000


class Message(NamedTuple):
    offset: int
    timestamp: int
    value: bytes
    key: bytes | None = None
    headers: tuple = ()


def rows(quick):
    with tempfile.TemporaryDirectory() as folder:
        yield from generated_files(Path(folder), 100_000 if quick else 1_000_000)
        if workloads.DATA.exists():
            yield from public_files(Path(folder))
    yield from messages(10_000 if quick else 50_000)


def flows(tuples, seed=0):
    random = np.random.default_rng(seed)
    hosts = np.array([f"10.0.{at // 250}.{at % 250}" for at in range(5000)])
    times = np.datetime64("2024-05-01", "ms") + np.cumsum(random.integers(0, 20, tuples))
    return pa.table(
        {
            "start": np.datetime_as_string(times),
            "src_ip": random.choice(hosts, tuples),
            "src_port": random.integers(1024, 65536, tuples),
            "dst_port": random.choice([22, 53, 80, 443], tuples),
            "protocol": random.choice(["tcp", "udp"], tuples),
            "bytes": np.rint(10 ** random.uniform(1, 9, tuples)).astype(np.int64),
            **{f"rate{at}": random.gamma(2, 3, tuples).round(4) for at in range(6)},
        }
    )


def numbers(tuples, columns):
    return pa.table({f"x{at}": column for at, column in enumerate(workloads.noise(columns, tuples))})


def arrow_csv(path, **options):
    return len(pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(use_threads=False, **options)))


def file_row(data, path, peer, parse, **settings):
    ours, tuples = timed(lambda: sum(map(len, read(path, InputSettings(**settings)))), 2)
    theirs, _ = timed(lambda: parse(path), 2)
    return Row("read", f"{data}, {tuples:,} tuples", tuples / ours, "tuples/s", peer, tuples / theirs)


def generated_files(folder, tuples):
    path, table = folder / "data", flows(tuples)
    tables = {"flows": table, "flows, small": table[:1000], "16 numbers": numbers(tuples, 16)}
    for name, content in (tables | {"768 numbers": numbers(tuples // 40, 768)}).items():
        pyarrow.csv.write_csv(content, path)
        yield file_row(f"CSV, {name}", path, "Arrow, parsing only", arrow_csv)
    pyarrow.parquet.write_table(table, path)
    yield file_row("Parquet, flows", path, "Arrow", lambda path: pyarrow.parquet.read_table(path, use_threads=False))
    path.write_text("".join(json.dumps(record) + "\n" for record in table[: tuples // 4].to_pylist()))
    options = pyarrow.json.ReadOptions(use_threads=False)
    yield file_row("JSON Lines, flows", path, "Arrow, parsing only", lambda path: pyarrow.json.read_json(path, options))
    path.write_text("[" + ",".join(path.read_text().splitlines()) + "]")
    yield file_row("JSON array, flows", path, "json.load", lambda path: json.loads(path.read_bytes()))
    np.save(path := folder / "data.npy", workloads.noise(tuples, 64))
    yield file_row("npy, 64 numbers", path, "numpy.load", np.load)


def public_files(folder):
    from sklearn.datasets import load_svmlight_file

    def headerless(path):
        return arrow_csv(path, autogenerate_column_names=True)

    yield file_row("CSV in gzip, KDD", workloads.KDD_FILE, "Arrow, parsing only", headerless, keep=("41",))
    path = folder / "reuters.svm"
    path.write_bytes(gzip.decompress((workloads.DATA / "reuters" / "reuters21578.svm.gz").read_bytes()))
    yield file_row("svmlight, Reuters", path, "scikit-learn", lambda path: load_svmlight_file(str(path)))


def message_row(data, values, peer, parse, fetch=FETCH):
    sent, settings = [Message(at, 0, value) for at, value in enumerate(values)], InputSettings()
    profile = infer_profile(sent, settings)

    def job():
        return sum(len(decode(sent[at : at + fetch], 0, profile, settings)[0]) for at in range(0, len(sent), fetch))

    ours, tuples = timed(job)
    theirs, _ = timed(lambda: [parse(values[at : at + fetch]) is None for at in range(0, len(values), fetch)])
    return Row("decode messages", data, tuples / ours, "tuples/s", peer, tuples / theirs)


def messages(tuples):
    def as_table(loads):
        return lambda values: pa.Table.from_pylist(list(map(loads, values)))

    tables = {"flows": flows(tuples)}
    if workloads.DATA.exists():
        with gzip.open(workloads.KDD_FILE) as file:
            head = io.BytesIO(b"".join(next(file) for _ in range(tuples)))
        tables["KDD"] = pyarrow.csv.read_csv(head, pyarrow.csv.ReadOptions(autogenerate_column_names=True))
    for name, table in tables.items():
        records = table.to_pylist()
        as_json = [json.dumps(record).encode() for record in records]
        yield message_row(f"JSON objects, {name}", as_json, "json.loads into Arrow", as_table(json.loads))
        as_msgpack = list(map(msgpack.packb, records))
        yield message_row(f"msgpack objects, {name}", as_msgpack, "msgpack into Arrow", as_table(msgpack.unpackb))
    readings = devices(tuples).to_pylist()
    nested = [{name: value for name, value in each.items() if type(value) is not float} for each in readings]
    for record, each in zip(nested, readings, strict=True):
        record["readings"] = {name: value for name, value in each.items() if type(value) is float}
    as_json = [json.dumps(record, default=str).encode() for record in nested]
    yield message_row("nested JSON, devices", as_json, "json.loads into Arrow", as_table(json.loads))
    X = workloads.noise(tuples * 4, 118)
    arrays = [json.dumps(row).encode() for row in X[: tuples // 2].tolist()]
    yield message_row(
        "JSON arrays, 118 numbers", arrays, "json.loads into numpy", lambda some: np.array(list(map(json.loads, some)))
    )
    blocks = [block for block, _ in pack(X, InputSettings())]
    yield message_row(
        "blocks, 118 numbers", blocks, "msgpack, unpacking only", lambda some: msgpack.unpackb(some[0]), 1
    )
