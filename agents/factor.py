"""The factor agent: a source partition's messages become points for the grid, rejects, and sections."""

import faust
from aiokafka import TopicPartition

from streamfold.archive.format.manifest import Position
from streamfold.archive.write.writer import Writer
from streamfold.tuples.batch import Batch

from .points.sender import PointSender
from .runtime.context import Context
from .runtime.figures import PartitionFigures
from .runtime.task import Task
from .runtime.tasks import Tasks
from .source.bucket import BucketMover
from .source.places import find_place
from .source.reader import SourceReader
from .source.rejects import Rejects
from .source.shelf import Shelf


def add_factor_agent(app: faust.App, tasks: Tasks) -> None:
    topic = tasks.context.config.topic

    @app.agent(app.topic(topic, acks=False), name="factor")
    @tasks.for_each_partition(topic, FactorTask)
    async def factor(task: FactorTask) -> None:
        """Decodes tuples, sends their points to the grid, and stores them as sections."""
        source, points, shelf = task.source, task.points, task.shelf

        async def store(section: Batch | None, then: Position | None = None) -> None:
            # Sections are factored side by side while reading goes on, and committed in order.
            await shelf.factor(section, then)
            task.spawn(shelf.commit_next())

        async for fetch in task.fetches():
            async for messages, end in source.lots(fetch):
                decoded = await source.decode(messages, end)
                await points.send(decoded)
                await task.rejects.send(decoded)
                # A stored tuple is never read again, so Kafka must have its point first.
                await task.writes.finish()
                for section in await shelf.cut(decoded):
                    await store(section)
            if shelf.flush_is_due():
                await store(*shelf.drain())
            await points.tell_if_idle()
        if shelf.waiting:
            await store(*shelf.drain())
        await shelf.stored()


class FactorTask(Task[PartitionFigures]):
    """What the agent holds for one partition."""

    def __init__(self, context: Context, where: TopicPartition) -> None:
        number = where.partition
        super().__init__(context, where, context.sections.replica(number), context.figures.partitions[number])

    async def load(self) -> int:
        writer = await self.replica.on_disk(Writer, self.replica.store, self.where.partition)
        writer.journal.sweep()
        place, position = await find_place(self, writer)
        moved = writer.journal.state is None or self.replica.adopted or position != writer.position
        self.shelf = Shelf(self, writer, place, position)
        if moved:
            await self.shelf.commit(writer.append(None, position))
        self.source, self.rejects = SourceReader(self, place), Rejects(self)
        self.bucket = BucketMover(self, self.shelf)
        self.points = PointSender(self, Position(position.offset))
        return position.offset - place.shift

    async def may_read(self) -> bool:
        return await self.points.may_send()
