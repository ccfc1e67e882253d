"""Shows nodes' output to users who have no AWS credentials: an annotation asks, and the status answers."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta

from parsl_ephemeral_api import Key, Logs, Node, RequestStatus, SpotFleetRequest
from parsl_ephemeral_api.meta import LOGS_ANNOTATION

from .. import clock
from ..aws.client import AwsError
from ..policy import console
from .context import Context

# The answer has to fit in the request, and should not weigh on its later writes.
MAX_NODES = 8
MAX_CHARACTERS = 32_000
SHOWN_FOR = timedelta(seconds=20)


class LogReader:
    def __init__(self, context: Context, wake: Callable[[Key], None]) -> None:
        self._context, self._wake = context, wake
        self._readings: dict[Key, tuple[str, asyncio.Task[Logs]]] = {}
        context.requests.subscribe(lambda old, new: self._readings.pop(old.key, None) if old and not new else None)

    def answer(
        self, request: SpotFleetRequest, annotations: Mapping[str, str], status: RequestStatus, now: datetime
    ) -> datetime | None:
        """Return when the answer is to be taken down."""
        key, question = request.key, annotations.get(LOGS_ANNOTATION, "")[:200]
        if not question or (status.logs and status.logs.question == question):
            self._readings.pop(key, None)
        elif key not in self._readings or self._readings[key][0] != question:
            self._readings[key] = (question, self._context.tasks.spawn("reading logs", self._read(question, status)))
            self._readings[key][1].add_done_callback(lambda _: self._wake(key))
        elif self._readings[key][1].done():
            status.logs = self._readings[key][1].result()
        if status.logs and status.logs.output and now - status.logs.read_at >= SHOWN_FOR:
            status.logs = status.logs.model_copy(update={"output": {}})
        return status.logs.read_at + SHOWN_FOR if status.logs and status.logs.output else None

    async def _read(self, question: str, status: RequestStatus) -> Logs:
        _, *wanted = question.split(" ")
        # A node that failed has the most to say.
        nodes = sorted(
            (each for each in status.nodes if not wanted or each.id in wanted), key=lambda each: not each.exit_code
        )
        texts = await asyncio.gather(*(self._console(status, node) for node in nodes[:MAX_NODES]))
        return Logs(
            question=question,
            read_at=clock.now(),
            output={node.id: text for node, text in zip(nodes, texts, strict=False)},
        )

    async def _console(self, status: RequestStatus, node: Node) -> str:
        try:
            text = await self._context.backends.of(status).console(node)
        except AwsError as error:
            return error.problem.explain()
        return console.readable(text)[-MAX_CHARACTERS:]
