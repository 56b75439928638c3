from collections import defaultdict
from contextlib import ExitStack

import numpy as np
import pyarrow.csv

import streamfold as sf
from streamfold.kafka import administration
from streamfold.tuples.messages.blocks import pack
from streamfold.tuples.settings import InputSettings
from tests import demo_kafka
from tests.support import public_data
from tests.tools.support import EAGER, administer, command, consume, lines, running, until


def rows_in_file(broker, topic, file, table):
    """For each tuple of `table`, the row of the file that its source position holds."""
    starts, row = defaultdict(list), 0
    for block, count in pack(file, InputSettings()):
        starts[block].append(row)
        row += count
    records = consume(broker, topic)
    first = np.zeros((4, max(record.offset for record in records) + 1), int)
    for record in records:
        first[record.partition, record.offset] = starts[record.value].pop()
    return first[table["partition"].to_numpy(), table["offset"].to_numpy()] + table["row"].to_numpy()


def test_kdd_through_four_partitions_and_two_workers_is_pulled_once_and_exactly(broker, name, tmp_path):
    file, flags = public_data("kdd99/kddcup.data_10_percent.gz"), ["--topic", name, "--name", name]
    command(broker, "topics", *flags, "--partitions", 4)
    worker = [*flags, "--broker", broker.address, "--keep", 41, "--state-dir", tmp_path / "state", *EAGER]
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(running("worker", *worker, "--flush-after", "3s", "--session-timeout", "30s"))
        until(lambda: administer(broker, lambda admin: administration.group_members(admin, [name])).get(name) == 2)
        command(broker, "send", file, "--topic", name)
        shown = lines(command(broker, "watch", "--name", name, "--from", "earliest", "--count", 49))
        command(broker, "pull", "--name", name, "--out", tmp_path / "copy", "--wait", 300)
    assert [update["seq"] for update in shown] == list(range(49))
    assert shown[-1]["clusters"]

    raw = pyarrow.csv.read_csv(file, pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 27))
    with sf.open(tmp_path / "copy") as archive:
        table = archive.table()
    rows = rows_in_file(broker, name, file, table)
    assert np.array_equal(np.sort(rows), np.arange(494_021))
    for number, column in enumerate(raw.take(rows).columns):
        assert table[str(number)].cast(column.type).equals(column), number


def test_the_kafka_demo_ends_by_itself_with_every_tuple_pulled(broker, tmp_path, capfd):
    demo_kafka.show(broker.address, tmp_path, tmp_path / "copy", 20_000)
    assert capfd.readouterr().out.count('"stream":"demo"') == 4
    with sf.open(tmp_path / "copy") as archive:
        assert len(archive) == 20_000
