"""The record that an update's example points to, from the source topic."""

import asyncio
from typing import Any

from streamfold.grid.publish.updates import Example
from streamfold.kafka.reading import Log
from streamfold.kafka.schemas.reader import schemas_for
from streamfold.tuples.messages.block_format import is_block
from streamfold.tuples.messages.decoding import original
from streamfold.tuples.reshaping import pruned
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.objects import Unreadable


async def record_of(source: Log, example: Example, shift: int, reading: InputSettings) -> Any:
    """As plain values, less the fields in `drop`; None if it has expired. `shift` is from `update_feed.shift_of`."""
    found = await source.record_at(example.partition, example.offset - shift)
    if found is None or found.value is None:
        return None
    if (schemas := schemas_for(reading)) and schemas.explains(found) and not is_block(found.value):
        (value,) = await asyncio.to_thread(schemas.objects, [found])
    else:
        value = original(found.value, example.row)
    return None if isinstance(value, Unreadable) else pruned(value, "", reading.drop)
