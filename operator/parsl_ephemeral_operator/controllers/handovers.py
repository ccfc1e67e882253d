"""Passes the nodes that a block has spared to the workflow's next block, and starts its command on them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime

from parsl_ephemeral_api import HandoverStage, Key, Reason, RequestStatus, SpotFleetRequest

from ..aws.client import AwsError
from ..aws.instances import Instances
from ..kube.client import KubeError
from ..policy import boot, reuse, tags
from ..policy.problems import Refusal
from .context import Context
from .keys import KeyCourier
from .tracker import Tracker

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 45
# A node ends itself a little after the operator should have.
SPARE_SLACK_SECONDS = 60


class Handovers:
    def __init__(self, context: Context, tracker: Tracker, keys: KeyCourier, wake: Callable[[Key], None]) -> None:
        self._context, self._cloud, self._requests = context, context.cloud, context.requests
        self._tracker, self._keys, self._wake = tracker, keys, wake
        self._spares: defaultdict[str, set[Key]] = defaultdict(set)
        self._heirs: dict[Key, Key] = {}
        """By donor. A claim is made here before it is stored, so that no other request makes it too."""
        self._donors: dict[Key, Key] = {}
        self._starts: dict[Key, asyncio.Task[str | None]] = {}
        self._told_to_wait: set[Key] = set()
        self._requests.subscribe(self._on_request)

    def _on_request(self, old: SpotFleetRequest | None, new: SpotFleetRequest | None) -> None:
        request = new or old
        assert request is not None
        key, status = request.key, request.status
        if status.reason == Reason.SCALED_IN and status.launch_key:
            self._spares[status.launch_key].add(key)
            if new is None or status.released:
                self._spares[status.launch_key].remove(key)
                self._told_to_wait.discard(key)
                if not self._spares[status.launch_key]:
                    del self._spares[status.launch_key]
        if heir := self._heirs.get(key):
            self._wake(heir)
        if new is None:
            self._starts.pop(key, None)
            self._withdraw(key)
        elif status.handover and not (old and old.status.handover):
            self._claim(key, (key[0], status.handover.donor))
            self._wake(self._donors[key])

    def _claim(self, heir: Key, donor: Key) -> None:
        self._heirs[donor], self._donors[heir] = heir, donor

    def _withdraw(self, heir: Key) -> None:
        if donor := self._donors.pop(heir, None):
            del self._heirs[donor]
            self._wake(donor)

    def claimed(self, request: SpotFleetRequest) -> bool:
        return request.key in self._heirs

    def take_over(self, request: SpotFleetRequest, status: RequestStatus, now: datetime) -> bool:
        """Put a donor's nodes in the status, if one has any on offer."""
        if status.attempts or status.handover or status.launch_key not in self._spares:
            return False
        for key in sorted(self._spares[status.launch_key or ""] - self._heirs.keys()):
            donor = self._requests.get(key)
            if donor and reuse.on_offer(donor, self._tracker.news(donor.status.nodes), now):
                self._claim(request.key, key)
                reuse.take_over(request.spec, status, donor, now)
                return True
        return False

    def collect(self, request: SpotFleetRequest, status: RequestStatus, now: datetime) -> None:
        heir = self._requests.get(self._heirs[request.key]) if self.claimed(request) else None
        if heir and heir.status.handover:
            reuse.let_go(status, now)
        if status.handover is None:
            self._withdraw(request.key)  # Any claim that it made was never stored.
        elif status.handover.stage == HandoverStage.FAILED:
            reuse.start_afresh(status)
        elif status.taking_over and (start := self._starts.get(request.key)) and start.done():
            reuse.conclude(status, start.result(), now)

    def carry_out(self, request: SpotFleetRequest, now: datetime) -> None:
        key, status, tasks = request.key, request.status, self._context.tasks
        if status.handover and status.handover.stage == HandoverStage.STARTING and key not in self._starts:
            donor = self._requests.get((key[0], status.handover.donor))
            if (donor is None or donor.status.released) and not (request.deleting or status.finished):
                self._starts[key] = tasks.spawn("handover", self._start(request))
                self._starts[key].add_done_callback(lambda _: self._wake(key))
        elif key not in self._told_to_wait and status.release_at and reuse.on_offer(request, {}, now):
            self._told_to_wait.add(key)
            tasks.spawn("sparing", self._spare(request, int((status.release_at - now).total_seconds())))
            for other in self._requests:  # One may be waiting for the room that these nodes take.
                if other.status.launch_key == status.launch_key and not other.status.nodes:
                    self._wake(other.key)

    async def _spare(self, request: SpotFleetRequest, seconds: int) -> None:
        script = boot.spare(request, seconds + SPARE_SLACK_SECONDS)
        try:
            await self._cloud.commands.send(request.status.region or "", _ids(request), script)
        except AwsError as error:
            log.warning("The command of %s/%s goes on while its nodes wait: %s", *request.key, error)

    async def _start(self, request: SpotFleetRequest) -> str | None:
        """Return why the command could not be started, if it could not."""
        region, installation, commands = (request.status.region or "", self._cloud.installation, self._cloud.commands)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                rename = Instances(self._cloud.aws, region).tag(_ids(request), tags.of_block(request, "node"))
                await asyncio.gather(self._keys.deliver(region, request), rename)
                script = boot.takeover(request, region, installation)
                return await commands.run(region, _ids(request), script, request.metadata.uid)
        except TimeoutError:
            return f"SSM did not start the command in {PATIENCE_SECONDS} s."
        except (AwsError, KubeError, Refusal) as error:
            return f"{error}. Reuse needs the SSM agent on the image, and its rights in the instance profile."


def _ids(request: SpotFleetRequest) -> list[str]:
    return [node.id for node in request.status.nodes]
