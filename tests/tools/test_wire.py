import random

from hypothesis import given
from hypothesis import strategies as st

from streamfold.kafka import topics, wire


def test_an_ordinary_update_is_one_plain_message():
    assert wire.split("9f2c", 7, b'{"seq":7}') == [(b"9f2c/7", b'{"seq":7}', [])]


@given(st.integers(0, 3), st.integers(-1, 1), st.integers(0, 3))
def test_a_large_message_comes_back_whole_after_a_writer_died_in_it(parts, more, sent_before_dying):
    value = random.Random(parts).randbytes(max(parts * wire.PART_BYTES + more, 1))
    records, joiner = wire.split("r", 3, value), wire.Joiner()
    assert all(len(record.key) + len(record.value) + 100 < topics.MESSAGE_BYTES for record in records)
    log = records[:-1][:sent_before_dying] + wire.split("r", 2, b"stale") + records
    assert [message for record in log if (message := joiner.add(*record))] == [
        ("r", 2, b"stale", ""),
        ("r", 3, value, ""),
    ]
