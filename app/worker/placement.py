"""Which worker gets which partition: an even share each, and where possible those that are on its disk already."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

#: The grid, among the partitions of the source.
GRID = -1

#: For each partition on a worker's disk, how much of its changelog the worker has.
Holdings = Mapping[int, int]


def place(partitions: int, holdings: Mapping[str, Holdings]) -> dict[str, list[int]]:
    placed: dict[str, list[int]] = {member: [] for member in sorted(holdings)}
    share, spare = divmod(partitions, len(placed))
    free = set(range(partitions))
    claims = [(-offset, partition, member) for member in placed for partition, offset in holdings[member].items()]
    for _, partition, member in sorted(claims):
        if partition in free and len(placed[member]) < share + (spare > 0):
            spare -= len(placed[member]) == share
            placed[member].append(partition)
            free.remove(partition)
    for partition in sorted(free):
        min(placed.values(), key=len).append(partition)
    placed[min(placed, key=lambda member: (len(placed[member]), -holdings[member].get(GRID, -1)))].append(GRID)
    return placed


class Placement:
    """The group's partition assignor. Faust's own remembers nothing across a restart, so tables would move about."""

    name = "streamfold"
    version = 0

    def __init__(self, source: str, points: str, holdings: Callable[[], Holdings]) -> None:
        #: The group's members and the source's partitions, as of the last assignment.
        self.members = self.partitions = 0
        self._source, self._points, self._holdings = source, points, holdings

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        # The count is there because Kafka lets a member start a rebalance only if its metadata has changed.
        user_data = msgspec.msgpack.encode((self._holdings(), self.partitions))
        return ConsumerProtocolMemberMetadata(self.version, sorted(topics), user_data)

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, ConsumerProtocolMemberAssignment]:
        partitions = len(cluster.partitions_for_topic(self._source) or ())
        holdings = {member: msgspec.msgpack.decode(metadata.user_data)[0] for member, metadata in members.items()}
        counts = msgspec.msgpack.encode((len(members), partitions))
        return {
            member: ConsumerProtocolMemberAssignment(
                self.version,
                [(self._source, sorted(set(mine) - {GRID})), (self._points, [0] if GRID in mine else [])],
                counts,
            )
            for member, mine in place(partitions, holdings).items()
        }

    def on_assignment(self, assignment: Any) -> None:
        self.members, self.partitions = msgspec.msgpack.decode(assignment.user_data)
