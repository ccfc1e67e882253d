"""SQS long polls that wait without a thread, the slow deletion of queues, and PutEvents."""

import asyncio
import contextlib
import json
import time
from dataclasses import replace
from itertools import islice
from typing import Any

from moto.sqs.models import SQSBackend

from .. import account
from ..wire import AwsError, Call, Json, Reply
from ..world import World
from .registry import action

# `receive_message` drops what has expired. moto's own check reads all of a queue's attributes for each message.
SQSBackend.is_message_valid_based_on_retention_period = lambda *_: True  # type: ignore[method-assign]


@action("sqs", "ReceiveMessage")
async def receive_message(world: World, call: Call) -> Json | Reply:
    queue = _queue(call)
    wait = call.params.get("WaitTimeSeconds", int(queue.receive_message_wait_time_seconds) if queue else 0)
    if not 0 <= wait <= 20:
        return account.forward(call)
    deadline = time.time() + wait
    short_poll = replace(call, body=json.dumps({**call.params, "WaitTimeSeconds": 0}).encode())

    # A poller that has hung up must not take messages with it.
    while call.connected() and not world.closing:
        now, queue = time.time(), _queue(call)
        if queue is None:
            return account.forward(short_poll)
        # moto keeps expired messages, and they would block those behind them.
        oldest = (now - int(queue.message_retention_period)) * 1000
        queue._messages = [message for message in queue._messages if message.sent_timestamp > oldest]
        due = list(islice((message for message in queue._messages if _due_at(message) < now), 10))
        if due or now >= deadline:
            with account.narrowed(queue, due):
                reply = account.forward(short_poll)
            if now >= deadline or reply.error or json.loads(reply.body).get("Messages"):
                return reply
            if not queue.fifo_queue:  # Those went to a dead-letter queue, and more may be due.
                continue
        wake_at = min([deadline, *(moment for moment in map(_due_at, queue._messages) if moment >= now)])
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wake_at - now):
                await world.bus.queues_changed.wait()
    return {}


@action("sqs", "SendMessage", "DeleteMessage", "ChangeMessageVisibility", "DeleteQueue")
@action("sqs", "SendMessageBatch", "DeleteMessageBatch", "ChangeMessageVisibilityBatch")
async def change_queue(world: World, call: Call) -> Reply:
    world.bus.wake_pollers()
    if (queue := _queue(call)) is None:
        return account.forward(call)
    if call.action == "DeleteQueue":
        world.deleted_at[call.params["QueueUrl"]] = time.time()
    sending = call.action.startswith("Send")
    with account.narrowed(queue, [] if sending else [each for each in queue._messages if each.receipt_handle]):
        return account.forward(call)


@action("sqs", "CreateQueue")
async def create_queue(world: World, call: Call) -> Reply:
    name, tags = call.params.get("QueueName"), call.params.get("tags")
    if any(url.endswith(f"/{name}") for url in world.lingering()):
        raise AwsError("AWS.SimpleQueueService.QueueDeletedRecently", "Wait 60 seconds after deleting a queue.")
    if tags and (queue := account.backend("sqs", call.region).queues.get(name)) and queue.tags != tags:
        raise AwsError("QueueAlreadyExists", "A queue already exists with the same name and different tags.")
    return account.forward(call)


@action("sqs", "ListQueues")
async def list_queues(world: World, call: Call) -> Json | Reply:
    if (reply := account.forward(call)).error:
        return reply
    listing: Json = json.loads(reply.body)
    if deleted := [
        url for url in world.lingering() if f"/{account.ACCOUNT_ID}/{call.params.get('QueueNamePrefix', '')}" in url
    ]:
        listing["QueueUrls"] = deleted + listing.get("QueueUrls", [])
    return listing


def _queue(call: Call) -> Any:
    return account.backend("sqs", call.region).queues.get(call.params.get("QueueUrl", "").rpartition("/")[2])


def _due_at(message: Any) -> float:
    return float(max(message.visible_at, message.delayed_until)) / 1000


@action("events", "PutTargets")
async def put_targets(world: World, call: Call) -> Json | Reply:
    if not (fault := world.faults.take(call.action, "errors")):
        return account.forward(call)
    failure = {"ErrorCode": fault.code, "ErrorMessage": fault.message}
    failed = [{"TargetId": target["Id"], **failure} for target in call.params["Targets"]]
    return {"FailedEntryCount": len(failed), "FailedEntries": failed}


@action("events", "PutEvents")
async def put_events(world: World, call: Call) -> Json:
    results = [_put_event(world, call.region, entry) for entry in call.params.get("Entries", [])]
    return {"FailedEntryCount": sum("ErrorCode" in result for result in results), "Entries": results}


def _put_event(world: World, region: str, entry: Json) -> Json:
    if entry.get("Source", "").startswith("aws."):
        return {"ErrorCode": "NotAuthorizedForSourceException", "ErrorMessage": "Not authorized for the source."}
    try:
        event = {"source": entry["Source"], "detail-type": entry["DetailType"], "detail": json.loads(entry["Detail"])}
    except KeyError as missing:
        return {"ErrorCode": "InvalidArgument", "ErrorMessage": f"Parameter {missing} is required."}
    except ValueError:
        return {"ErrorCode": "MalformedDetail", "ErrorMessage": "Detail is malformed."}
    event |= {"region": region, "resources": entry.get("Resources", [])}
    return {"EventId": world.bus.publish(event, entry.get("EventBusName", "default").rpartition("/")[2])}
