"""An application's erasures. They are records of NAME-profile, so all workers and pulls see them in one order."""

from streamfold.archive.erasure.record import Erasure
from streamfold.kafka.reading import Log, Polled

#: The header of such a record.
ERASURE = "erasure", b""


def erasure_in(record: Polled) -> Erasure | None:
    return Erasure.from_bytes(record.value or b"") if ERASURE in record.headers else None


async def erasures_of(profile: Log) -> list[Erasure]:
    found = [erasure_in(record) async for records in profile.read(await profile.extents()) for record in records]
    return [erasure for erasure in found if erasure]
