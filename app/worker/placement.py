"""Which worker gets which partition: an even share each, and where possible those that are on its disk already."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

#: For each partition on a worker's disk, how much of its changelog the worker has.
Holdings = Mapping[int, int]


def grid_slot(number: int) -> int:
    """A partition of NAME-points among those of the source, and the other way round."""
    return -1 - number


def place(partitions: int, grids: int, holdings: Mapping[str, Holdings]) -> dict[str, list[int]]:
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
    for slot in map(grid_slot, range(grids)):
        loads = {member: (sum(each < 0 for each in mine), len(mine)) for member, mine in placed.items()}
        placed[min(placed, key=lambda member: (loads[member], -holdings[member].get(slot, -1)))].append(slot)
    return placed


class Placement:
    """The group's partition assignor. Faust's own remembers nothing across a restart, so tables would move about."""

    name = "streamfold"
    version = 0

    def __init__(self, source: str, points: str, holdings: Callable[[], Holdings], settings: int) -> None:
        """`settings` is a hash of those that workers must share."""
        #: The group's members, and the partitions of the source and of NAME-points, as of the last assignment.
        self.members = self.partitions = self.grids = 0
        self._settings = settings
        self._source, self._points, self._holdings = source, points, holdings

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        # The counts are there because Kafka lets a member start a rebalance only if its metadata has changed.
        user_data = msgspec.msgpack.encode((self._holdings(), self.partitions, self.grids, self._settings))
        return ConsumerProtocolMemberMetadata(self.version, sorted(topics), user_data)

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, ConsumerProtocolMemberAssignment]:
        partitions, grids = (len(cluster.partitions_for_topic(topic) or ()) for topic in (self._source, self._points))
        holdings = {member: msgspec.msgpack.decode(metadata.user_data)[0] for member, metadata in members.items()}
        counts = msgspec.msgpack.encode((len(members), partitions, grids))
        return {
            member: ConsumerProtocolMemberAssignment(
                self.version,
                [
                    (self._source, sorted(each for each in mine if each >= 0)),
                    (self._points, [grid_slot(each) for each in mine if each < 0]),
                ],
                counts,
            )
            for member, mine in place(partitions, grids, holdings).items()
        }

    def on_assignment(self, assignment: Any) -> None:
        # A static member may be given the assignment of a release that had one grid.
        self.members, self.partitions, self.grids, *_ = *msgspec.msgpack.decode(assignment.user_data), 1

    def lacks_partitions(self, partitions_of: Callable[[str], Collection[int] | None]) -> bool:
        """Whether a topic has gained partitions since the last assignment."""
        counts = {self._source: self.partitions, self._points: self.grids}
        return any(len(partitions_of(topic) or ()) > count for topic, count in counts.items())

    def all_have_own_settings(self, members: Sequence[bytes]) -> bool:
        """Kafka gives no metadata while the group rebalances, and that counts as disagreement."""
        told = (
            each and msgspec.msgpack.decode(ConsumerProtocolMemberMetadata.decode(each).user_data) for each in members
        )
        return all(each[3:] == [self._settings] for each in told)
