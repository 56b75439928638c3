"""Agreeing through NAME-profile: any worker may append a proposal, and all read the log the same way.

The first record names the application, and the first profile brings the settings that go with it. Later proposals
grow or revise the profile, or replace the settings. `streamfold erase` appends its requests here too.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
import zstandard
from aiokafka import AIOKafkaProducer, TopicPartition
from msgspec.structs import replace

from streamfold.archive.erasure.record import Erasure
from streamfold.archive.format.journal import pack, unpack
from streamfold.errors import BrokerError, SettingError
from streamfold.kafka.connection import Connection
from streamfold.kafka.deliveries import Deliveries
from streamfold.kafka.reading import Polled
from streamfold.kafka.topics import Topics
from streamfold.tuples.profile import Profile

from .changelog import differ, opened
from .erasures import erasure_in
from .terms import Proposal, Shared, Terms


class Agreement:
    def __init__(self, connection: Connection, source: str, name: str, own: Shared) -> None:
        #: The first run, which names the application's state until a reset.
        self.origin = ""
        #: The terms after each change. There are none until the stream has a profile.
        self.versions: list[Terms] = []
        #: The first of them on this cluster. Points of an earlier one are copies, and make no updates.
        self.first_here = 0
        #: What is added to the source's offsets to make positions.
        self.shift = 0
        self.erasures: list[Erasure] = []
        #: The ids of the source and of NAME-points at the last `refresh`; empty if the broker gives none.
        self.source_id = self.points_id = ""
        #: This worker's settings, and the partitions of NAME-points that they would use.
        self.own, self.own_grids = own, 1
        self._connection, self._source, self._topics = connection, source, Topics(name)
        self._log = TopicPartition(self._topics.profile, 0)
        self._noted_points_id = ""
        self._offset, self._refreshed = 0, 0.0
        self._lock = asyncio.Lock()

    @property
    def terms(self) -> Terms | None:
        return self.versions[-1] if self.versions else None

    @property
    def settings(self) -> Shared:
        """Those in force."""
        return self.terms.settings if self.terms else self.own

    @property
    def run(self) -> str:
        return self.terms.run if self.terms else self.origin

    @asynccontextmanager
    async def joined(self, producer: AIOKafkaProducer) -> AsyncIterator[None]:
        """Learn what is agreed, or begin an application. Its other calls work inside the block."""
        async with opened(self._connection, self._log) as self._reader:
            await self.refresh()
            if not self.origin or self.points_id != self._noted_points_id:
                await self._append(producer, points_id=self.points_id)
            yield

    async def refresh(self, unless_within: float = 0) -> None:
        """Read what other workers have proposed, unless that was done within so many seconds."""
        async with self._lock:
            if (asked := time.monotonic()) - self._refreshed < unless_within:
                return
            async for records, position in self._reader.to_end(self._offset):
                for record in records:
                    self._adopt(record)
                self._offset = position
            ids = await self._reader.consumer.topic_ids([self._source, self._topics.points])
            self.source_id, self.points_id = ids.get(self._source, ""), ids.get(self._topics.points, "")
            self._refreshed = asked

    async def propose(self, profile: Profile, producer: AIOKafkaProducer) -> None:
        """A first, grown or revised profile. Afterwards there are `terms`, though another worker's may have won."""
        if self.terms and (known := self.terms.profile).revision == profile.revision:
            profile = replace(profile, columns=tuple(c for c in profile.columns if c != known.by_name.get(c.name)))
        await self._append(producer, profile=profile, grids=self.own_grids)

    async def take_over(self, profile: Profile, producer: AIOKafkaProducer) -> None:
        """Put this worker's settings in force, unless the terms have changed since `profile` was made from them."""
        await self._append(producer, profile=profile, replaces=len(self.versions), grids=self.own_grids)

    async def start_run(self, producer: AIOKafkaProducer) -> None:
        if self.terms:
            await self._append(producer, profile=replace(self.terms.profile, columns=()), restarts=True)

    async def raise_shift(self, shift: int, producer: AIOKafkaProducer) -> None:
        await self._append(producer, shift=shift)

    async def _append(self, producer: AIOKafkaProducer, **fields: Any) -> None:
        proposal = Proposal(secrets.token_hex(4), {"topic": self._source} | self.own.written(), **fields)
        # Readers that are not workers go by the headers.
        headers = [("topic", self._source.encode()), ("shift", b"%d" % proposal.shift)]
        writes = Deliveries(producer)
        await writes.send(*self._log, None, pack(proposal), headers)
        await writes.finish()
        await self.refresh()

    def _restart(self, terms: Terms, run: str) -> None:
        self.versions.append(replace(terms, version=terms.version + 1, run=run))

    def _adopt(self, record: Polled) -> None:
        if erasure := erasure_in(record):
            self.erasures.append(erasure)
            if self.terms and self.terms.shows_keys_of(erasure):
                self._restart(self.terms, erasure.salt[:4].hex())
            return
        try:
            proposal = unpack(record.value or b"", Proposal)
        except (zstandard.ZstdError, msgspec.DecodeError):
            raise BrokerError(f"{self._log.topic} holds another program's records. Choose another name.") from None
        if not self.origin and (source := proposal.settings["topic"]) != self._source:
            raise SettingError(
                f"The application {self._topics.name} reads the topic {source}, not {self._source}. Go back to that, "
                "start another application with a new --name, or clear this one with `streamfold reset`."
            )
        self.origin, self.shift = self.origin or proposal.run, max(self.shift, proposal.shift)
        if self.terms and differ(proposal.points_id, self._noted_points_id):
            self._restart(self.terms, proposal.run)
            self.first_here = self.terms.version
        elif self.terms and proposal.profile:
            if (later := self.terms.after(proposal)) is not self.terms:
                self.versions.append(later)
        elif proposal.profile:
            settings = self.own.read(proposal.settings)
            self.versions.append(Terms(0, self.origin, settings, proposal.profile, proposal.grids))
        self._noted_points_id = proposal.points_id or self._noted_points_id
