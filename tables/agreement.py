"""What all workers of an application must see alike, agreed through the order of NAME-profile.

Anyone may append a proposal, and everyone folds the log the same way: the first record names the run, the first
profile fixes the stream's shape and the settings that go with it, and later ones can only add to that profile.
"""

import asyncio
import secrets
from typing import Any

import msgspec
import zstandard
from aiokafka import AIOKafkaProducer, TopicPartition

from streamfold.archive.format.journal import pack, unpack
from streamfold.errors import BrokerError, SettingError
from streamfold.kafka.connection import Connection
from streamfold.kafka.deliveries import Deliveries
from streamfold.kafka.topics import Topics
from streamfold.tuples.inference.overrides import given_profile, with_roles
from streamfold.tuples.profile import Profile
from streamfold.tuples.settings import InputSettings

from .changelog import opened


class Proposal(msgspec.Struct, frozen=True):
    run: str
    #: The source topic, and the settings that decide what a tuple's features and point are.
    settings: dict[str, Any]
    #: Of a profile that has grown, only the columns that changed.
    profile: Profile | None = None


class Agreement:
    def __init__(self, connection: Connection, name: str, reading: InputSettings, settings: dict[str, Any]) -> None:
        self.run = ""
        #: The profile as it was after each change. Its version is its index here.
        self.profiles: list[Profile] = []
        self._connection = connection
        self._name = name
        self._reading = reading
        self._log = TopicPartition(Topics(name).profile, 0)
        self._settings = msgspec.json.decode(msgspec.json.encode(settings))
        self._offset = 0
        self._lock = asyncio.Lock()

    @property
    def profile(self) -> Profile | None:
        return self.profiles[-1] if self.profiles else None

    async def join(self, producer: AIOKafkaProducer) -> None:
        """Learn the run, or begin one. Raises if this worker's settings are not the application's."""
        given_profile(self._reading)  # otherwise it is first read when a message comes
        await self.refresh()
        if not self.run:
            await self._append(Proposal(secrets.token_hex(4), self._settings), producer)

    async def propose(self, profile: Profile, producer: AIOKafkaProducer) -> None:
        """Afterwards `self.profile` is set, though another worker's proposal may have come first."""
        if (known := self.profile) is not None:
            changed = tuple(column for column in profile.columns if column != known.by_name.get(column.name))
            profile = (
                msgspec.structs.replace(profile, columns=changed) if profile.revision == known.revision else profile
            )
        await self._append(Proposal(self.run, self._settings, profile), producer)

    async def refresh(self) -> None:
        async with self._lock, opened(self._connection, self._log) as log:
            async for records, position in log.to_end(self._offset):
                for record in records:
                    self._adopt(record.value or b"")
                self._offset = position

    async def _append(self, proposal: Proposal, producer: AIOKafkaProducer) -> None:
        writes = Deliveries(producer)
        await writes.send(*self._log, None, pack(proposal), [("topic", self._settings["topic"].encode())])
        await writes.finish()
        await self.refresh()

    def _adopt(self, value: bytes) -> None:
        try:
            proposal = unpack(value, Proposal)
        except (zstandard.ZstdError, msgspec.DecodeError):
            raise BrokerError(f"{self._log.topic} holds another program's records. Choose another name.") from None
        if not self.run:
            self._refuse_changes({"topic": proposal.settings["topic"]})
            self.run = proposal.run
        if proposal.profile is None:
            return
        if self.profile is None:
            self._refuse_changes(proposal.settings)
            if self._reading.profile:
                with_roles(proposal.profile, self._reading)
            self.profiles.append(proposal.profile)
        elif (grown := self.profile.merged(proposal.profile)) is not self.profile:
            self.profiles.append(grown)

    def _refuse_changes(self, agreed: dict[str, Any]) -> None:
        changes = [
            f"{name}={value!r}, not {self._settings[name]!r}"
            for name, value in agreed.items()
            if self._settings.get(name, value) != value
        ]
        if changes:
            raise SettingError(
                f"The application {self._name} runs with {'; '.join(changes)}. That cannot change while it has state: "
                "go back to those settings, start another application with a new --name, "
                "or clear this one with `streamfold reset`."
            )
