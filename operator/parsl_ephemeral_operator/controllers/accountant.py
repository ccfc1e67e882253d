"""Puts a price on each node, holds workflows to their caps, and keeps their totals when requests go."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta

from cachetools import TTLCache

from parsl_ephemeral_api import CapacityType, Cost, Key, Metadata, Node, RequestStatus, SpotFleetRequest, WorkflowCost
from parsl_ephemeral_api.cost import WorkflowCostSpec, bill

from .. import clock
from ..aws.prices import Quote
from ..backends.base import Backend
from ..kube.client import KubeError
from ..policy import budget
from ..policy.verdicts import Verdict
from ..scheduling.workqueue import WorkQueue
from .context import Context

log = logging.getLogger(__name__)

QUOTE_SECONDS = 600
RETRY_QUOTE_SECONDS = 20
# Asked for while EC2 launches, so that most nodes are recorded with their price.
PREFETCHED_TYPES = 4
PRICE_PATIENCE = timedelta(seconds=10)
REMEMBER_INCLUDED = timedelta(minutes=1)
KEEP_RECORD = timedelta(days=30)


class Accountant:
    def __init__(self, context: Context, wake: Callable[[Key, bool], None]) -> None:
        self._context, self._records, self._wake = context, context.costs, wake
        self._quotes: TTLCache[tuple[Backend, str], asyncio.Task[Quote]] = TTLCache(
            10_000, QUOTE_SECONDS, clock.monotonic
        )
        self._members: defaultdict[Key, set[Key]] = defaultdict(set)
        self._leaving: defaultdict[Key, dict[str, SpotFleetRequest]] = defaultdict(dict)
        self._unrecordable: set[str] = set()
        self._bills: dict[Key, tuple[Cost, datetime]] = {}
        self.queue = WorkQueue("cost record", self._reconcile, context.tasks)
        context.requests.subscribe(self._on_request)
        self._records.subscribe(lambda old, new: self.queue.add(new.key) if new and not old else None)

    def _on_request(self, old: SpotFleetRequest | None, new: SpotFleetRequest | None) -> None:
        if new and not old:
            self._members[new.workflow_key].add(new.key)
        elif old and not new:
            self._unrecordable.discard(old.metadata.uid)
            self._members[old.workflow_key].discard(old.key)
            if not self._members[old.workflow_key]:
                del self._members[old.workflow_key]
                self._bills.pop(old.workflow_key, None)

    def price(self, request: SpotFleetRequest, status: RequestStatus) -> None:
        """Fill in the prices that are at hand, and have the request woken when the others are."""
        if status.region is None:
            return
        if attempt := status.attempt:
            for name in list(dict.fromkeys(pool.instance_type for pool in attempt.pools))[:PREFETCHED_TYPES]:
                self._quote(status, name)
        awaited = set()
        for node in (node for node in status.nodes if node.price is None):
            if (quote := self._quote(status, node.instance_type)).done():
                _apply(quote.result(), node)
            else:
                awaited.add(quote)
        for quote in awaited:
            quote.add_done_callback(lambda _: self._wake(request.key, False))

    def _quote(self, status: RequestStatus, instance_type: str) -> asyncio.Task[Quote]:
        key = self._context.backends.of(status), instance_type
        if (quote := self._quotes.get(key)) is None:
            quote = self._quotes[key] = self._context.tasks.spawn("pricing", self._fetch(*key))
        return quote

    async def _fetch(self, backend: Backend, instance_type: str) -> Quote:
        quote = await backend.quote(instance_type)
        if quote.error:
            log.warning("The cost of %s is not fully known: %s", instance_type, quote.error)
            asyncio.get_running_loop().call_later(RETRY_QUOTE_SECONDS, self._quotes.pop, (backend, instance_type), None)
        return quote

    def verdict(self, request: SpotFleetRequest, status: RequestStatus) -> Verdict | None:
        if request.spec.max_cost is None:
            return None
        unpriced = (node for node in status.nodes if not (node.price or node.on_demand_price))
        if any(self._quote(status, node.instance_type).done() for node in unpriced):
            return budget.UNPRICED
        if request.workflow_key not in self._bills:
            self._add_up(request.workflow_key)
        return budget.judge(float(request.spec.max_cost), *self._bills[request.workflow_key])

    def _add_up(self, workflow: Key) -> list[SpotFleetRequest]:
        members = list(filter(None, map(self._context.requests.get, self._members[workflow])))
        self._bills[workflow] = bill(self._records.get(workflow), members, clock.now()), clock.now()
        return members

    async def watch_budgets(self) -> None:
        for workflow in list(self._bills):
            for request in self._add_up(workflow):
                if not request.status.released and self.verdict(request, request.status):
                    self._wake(request.key, False)

    def settled(self, request: SpotFleetRequest, status: RequestStatus, now: datetime) -> bool:
        """Whether a request that is about to go is in its workflow's record. If not, it is woken when it is."""
        key, uid = request.workflow_key, request.metadata.uid
        record = self._records.get(key)
        if not status.every_node or uid in self._unrecordable or (record and uid in record.status.included):
            return True
        young = (node for node in status.nodes if node.price is None and now - node.launched_at < PRICE_PATIENCE)
        if all(self._quote(status, node.instance_type).done() for node in young):
            self._leaving[key].setdefault(uid, request.model_copy(update={"status": status}))
            self.queue.add(key)
        return False

    async def _reconcile(self, key: Key) -> datetime | None:
        record, now = await self._records.current(key), clock.now()
        if leaving := list(self._leaving.get(key, {}).values()):
            try:
                record = await self._include(key, record, leaving, now)
            except KubeError as error:
                if error.status not in (403, 413, 422):  # A namespace that is being deleted takes no new objects.
                    raise
                log.info("The cost of %s/%s is not kept: %s", *key, error)
                self._unrecordable.update(each.metadata.uid for each in leaving)
            for request in leaving:
                del self._leaving[key][request.metadata.uid]
                self._wake(request.key, True)
            if not self._leaving[key]:
                del self._leaving[key]
        if record is None:
            return None
        idle_since = max(record.status.included.values(), default=record.metadata.creation_timestamp or now)
        if now - idle_since < KEEP_RECORD or key in self._members:
            return now + timedelta(days=1)
        await self._records.delete(record)
        return None

    async def _include(
        self, key: Key, record: WorkflowCost | None, leaving: list[SpotFleetRequest], now: datetime
    ) -> WorkflowCost:
        if record is None:
            spec = WorkflowCostSpec(workflow_id=leaving[0].workflow_id)
            record = await self._records.create(
                WorkflowCost(metadata=Metadata(namespace=key[0], name=key[1]), spec=spec)
            )
        present = {each.metadata.uid for each in map(self._context.requests.get, self._members[key]) if each}
        included = {
            uid: at for uid, at in record.status.included.items() if uid in present or now - at < REMEMBER_INCLUDED
        }
        included |= {each.metadata.uid: now for each in leaving}
        status = record.status.model_copy(update={"settled": bill(record, leaving, now), "included": included})
        return await self._records.save_status(record, status)


def _apply(quote: Quote, node: Node) -> None:
    node.on_demand_price = node.on_demand_price or quote.on_demand
    node.price = quote.spot.get(node.zone) if node.capacity_type == CapacityType.SPOT else quote.on_demand
