"""Tables as their users would hold them: each column in its own type and units."""

import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from pyarrow import csv

from benchmarks.workloads import DATA, KDD_FILE, svmlight


def devices(tuples=200_000, count=500, seed=0):
    """Generated: devices that report in no order, each with readings that wander from a level of its own."""
    random = np.random.default_rng(seed)
    device = random.integers(count, size=tuples)
    order = np.argsort(device, kind="stable")

    def wandering(step, spread, decimals, noise=0.0):
        walk = np.empty(tuples)
        walk[order] = np.cumsum(random.normal(0, step, tuples))
        return np.round(walk + random.normal(0, spread, count)[device] + random.normal(0, noise, tuples), decimals)

    columns = {
        "time": pa.array(1_700_000_000_000 + np.cumsum(random.integers(20, size=tuples)), pa.timestamp("ms")),
        "device": np.array([f"dev-{number:05}" for number in range(count)])[device],
        "site": np.array([f"site-{number % 23}" for number in range(count)])[device],
        "sent": np.argsort(order),
        "temperature": wandering(0.05, 8, 2, noise=0.05),
        "humidity": wandering(0.2, 15, 1),
        "latitude": wandering(1e-4, 1, 5),
        "longitude": wandering(1e-4, 1, 5),
        "status": random.choice(["ok", "warning", "fault"], tuples, p=[0.95, 0.04, 0.01]),
    }
    return pa.table(columns)


def _frame(X):
    return pa.table({f"x{column}": values for column, values in enumerate(np.ascontiguousarray(X.T))})


def _outliers(name):
    return lambda: _frame(np.load(DATA / "outliers" / f"{name}.npz")["X"])


def _csv(name):
    return lambda: csv.read_csv(DATA / name, convert_options=csv.ConvertOptions(strings_can_be_null=True))


def _air_quality():
    options = {
        "parse_options": csv.ParseOptions(delimiter=";"),
        "convert_options": csv.ConvertOptions(decimal_point=","),
    }
    return csv.read_csv(DATA / "messy" / "AirQualityUCI.csv", **options).select(range(2, 15)).drop_null()


def kdd():
    return csv.read_csv(KDD_FILE, csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 27))


def _uber():
    with zipfile.ZipFile(DATA / "uber" / "uber-raw-data-apr14.csv.zip") as packed:
        table = csv.read_csv(packed.open("uber-raw-data-apr14.csv"))
    return table.set_column(0, "time", pc.strptime(table[0], "%m/%d/%Y %H:%M:%S", "s"))


def _telemetry():
    return pyarrow.json.read_json(DATA / "messy" / "m5stick_telemetry.jsonl").flatten().flatten()


def _gpu_log():
    table = csv.read_csv(DATA / "messy" / "nvidia_smi_gpu_log.csv", csv.ReadOptions(autogenerate_column_names=True))
    return table.set_column(0, "time", pc.replace_substring(table[0], "/", "-").cast(pa.timestamp("ms")))


#: The coder was developed on these.
TUNED = {
    "flights": _csv("flights/flights-120k.csv.gz"),
    "weather": _csv("flights/weather.csv.gz"),
    "air quality": _air_quality,
    "covertype": _csv("covertype/covertype-15k.csv.gz"),
    "shuttle": _outliers("shuttle"),
    "satellite": _outliers("satellite"),
    "KDD, 160,000 tuples": lambda: kdd()[:160_000],
    "500 devices": devices,
    "Uber": _uber,
    "pendigits": _outliers("pendigits"),
}
#: These have steered no change.
HELD_OUT = {
    "gas drift": lambda: _frame(svmlight("gas-drift/gas-drift.svm.gz")[0].toarray()),
    "GPU log": _gpu_log,
    "telemetry": _telemetry,
    **{name: _outliers(name) for name in ("cardio", "mammography", "musk", "pageblocks", "thyroid")},
}
