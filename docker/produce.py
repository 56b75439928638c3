"""The Compose file's producer: the demo stream over and over, in the present, a batch a second."""

import itertools
import os
import time

import numpy as np
import pyarrow as pa

from streamfold.app.local.demo_stream import demo_stream
from streamfold.client import Producer

with Producer(os.environ["STREAMFOLD_TOPIC"]) as producer:
    for seed in itertools.count():
        for table in demo_stream(seed=seed):
            now = pa.array(np.full(len(table), np.datetime64(time.time_ns() // 10**6, "ms")))
            producer.send(table.set_column(table.column_names.index("time"), "time", now))
            time.sleep(1)
