"""Assembles the controllers, and starts them once they know the whole cluster."""

import asyncio

from .blocks import BlockController
from .classes import ClassController
from .context import Context
from .leases import PERIOD_SECONDS
from .listener import NoticeHandler
from .orphans import OrphanSweeper
from .requests import RequestController


class Manager:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._blocks = BlockController(context)
        self._requests = RequestController(context, self._blocks)
        self._notices = NoticeHandler(context, self._requests, self._blocks)
        self._classes = ClassController(context, self._notices, self._requests.launcher.ledger)
        self._orphans = OrphanSweeper(context, self._requests.keys)
        self._queues = (self._classes.queue, self._requests.queue, self._blocks.queue, self._requests.accountant.queue)

    async def start(self) -> None:
        # Limits, warnings and sweeps are all wrong on a partial picture.
        await asyncio.gather(*(store.load() for store in self.context.stores))
        for queue in self._queues:
            queue.start()
        tasks, settings = self.context.tasks, self.context.settings
        tasks.spawn("event recorder", self.context.events.run())
        tasks.every(settings.sweep_seconds, "housekeeping", self._keep_house)
        tasks.every(settings.sweep_seconds, "orphan sweep", self._orphans.sweep)
        tasks.every(settings.poll_seconds, "instance poll", self._requests.tracker.poll)
        tasks.every(PERIOD_SECONDS, "lease check", self._requests.leases.look)
        tasks.every(0.5, "budget check", self._requests.accountant.watch_budgets)
        tasks.every(1, "usage report", self._classes.publish_usage)

    async def _keep_house(self) -> None:
        self._notices.tune()
        for store in self.context.stores:
            await store.prune()

    async def stop(self) -> None:
        for queue in self._queues:
            queue.stop()
        await self.context.tasks.stop()
