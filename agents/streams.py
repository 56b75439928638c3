"""The three Faust agents. Each hands what it receives to the task of its partition."""

from typing import Any

import faust

from .compaction import tend
from .runtime.context import Context
from .runtime.settings import seconds
from .runtime.tasks import Tasks


def add_agents(app: faust.App, context: Context, tasks: Tasks) -> None:
    triggers = app.channel(maxsize=1)

    @app.agent(app.topic(context.config.topic, acks=False), name="factor")
    async def factor(fetches: Any) -> None:
        """Decodes tuples, sends their points to the grid, and stores them as sections."""
        async for fetch in fetches:
            fetch.cursor.deliver(fetch)

    @app.agent(app.topic(context.topics.points, acks=False), name="grid")
    async def grid(fetches: Any) -> None:
        """Clusters the points of all partitions, and publishes an update for each slide."""
        async for fetch in fetches:
            fetch.cursor.deliver(fetch)

    @app.agent(triggers, name="compaction")
    async def compaction(rounds: Any) -> None:
        """Merges neighbouring sections, and drops those that retention no longer keeps."""
        async for _ in rounds:
            for task in tasks.factors:
                await tend(task)
            await context.sections.tidy(context.figures.partitions)
            await context.cells.tidy([0] if context.figures.grid else [])

    @app.timer(seconds(context.config.worker.compact_every))
    async def trigger() -> None:
        await triggers.send(value=b"")
