"""`streamfold worker`."""

from typing import Any

import click

from streamfold.archive.settings import ArchiveSettings
from streamfold.factors.settings import FactorSettings
from streamfold.grid.settings import GridSettings
from streamfold.kafka.connection import Connection, NameSettings, TopicSettings
from streamfold.tuples.settings import InputSettings

from ....agents.runtime.settings import WorkerSettings
from ...options import Command, with_settings


@click.command(cls=Command)
@with_settings(
    connection=Connection,
    source=TopicSettings,
    application=NameSettings,
    reading=InputSettings,
    factoring=FactorSettings,
    kept_for=ArchiveSettings,
    grid=GridSettings,
    worker=WorkerSettings,
)
def worker(source: TopicSettings, application: NameSettings, **groups: Any) -> None:
    """Archive a Kafka topic and publish its clusters. Start more to scale out.

    Updates go to NAME-clusters, where `streamfold watch` follows them, and `streamfold pull` copies the archive.
    The web port serves /live, /ready and /metrics.

    \b
    Examples:
      streamfold worker --broker localhost:9092 --topic flows --name net
      streamfold worker --topic rides --name city --grid-columns lat,lon --window 1h --slide 1m
    """
    import uvloop

    from ....agents.runtime.context import Config
    from ...worker.application import serve

    uvloop.run(serve(Config(topic=source.topic, name=application.name, **groups)))
