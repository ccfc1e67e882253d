"""Systems Manager's Run Command, which really runs shell scripts on instances."""

import asyncio
import time
import uuid

from ..machine import Machine
from ..wire import AwsError, Call, Json
from ..world import World
from .registry import action, page


@action("ssm", "SendCommand")
async def send_command(world: World, call: Call) -> Json:
    params = call.params
    ids, lines = params.get("InstanceIds", []), params.get("Parameters", {}).get("commands")
    if params.get("DocumentName") != "AWS-RunShellScript":
        raise AwsError("InvalidDocument", "The sandbox runs only AWS-RunShellScript.")
    if not 1 <= len(ids) <= 50:
        raise AwsError("ValidationException", "InstanceIds must have between 1 and 50 members.")
    if len(set(ids)) < len(ids):
        raise AwsError("DuplicateInstanceId", "An instance is named twice.")
    if not lines:
        raise AwsError("InvalidParameters", "The parameter commands is required.")
    if len(params.get("Comment", "")) > 100:
        raise AwsError("ValidationException", "Comment must have at most 100 characters.")
    machines = [_managed(world, call.region, instance_id) for instance_id in ids]
    command_id = str(uuid.uuid4())
    command = {
        **{name: params.get(name, "") for name in ("DocumentName", "Comment", "InstanceIds", "Parameters")},
        "CommandId": command_id,
        "RequestedDateTime": time.time(),
        "TargetCount": len(ids),
    }
    script, never = "\n".join(lines) + "\n", asyncio.get_running_loop().create_future()
    runs = [never if machine.off.done() else machine.run(command_id, script) for machine in machines]
    world.commands[call.region, command_id] = (command, runs)
    return {"Command": _describe(command, runs) | {"Status": "Pending", "StatusDetails": "Pending"}}


@action("ssm", "ListCommands")
async def list_commands(world: World, call: Call) -> Json:
    wanted, instance_id = call.params.get("CommandId"), call.params.get("InstanceId")
    if wanted and (call.region, wanted) not in world.commands:
        raise AwsError("InvalidCommandId", f"There is no command {wanted}.")
    keys = [key for key in world.commands if key[0] == call.region and wanted in (None, key[1])]
    found, token = page(call, keys, lambda key: instance_id in (None, *world.commands[key][0]["InstanceIds"]), 50, 50)
    return {"Commands": [_describe(*world.commands[key]) for key in found], "NextToken": token}


def _managed(world: World, region: str, instance_id: str) -> Machine:
    instance = world.instances.get(instance_id)
    machine = instance.machine if instance and instance.pool.region == region else None
    running = instance and instance.state == "running" and machine and not machine.off.done()
    if world.settings.ssm_agent and machine and (running or world.settings.ssm_lags):
        return machine
    raise AwsError("InvalidInstanceId", f"Instances [[{instance_id}]] not in a valid state for account")


def _describe(command: Json, runs: list[asyncio.Future[int]]) -> Json:
    codes = [run.result() for run in runs if run.done()]
    errors = sum(code != 0 for code in codes)
    status = "InProgress" if len(codes) < len(runs) else "Failed" if errors else "Success"
    counts = {"CompletedCount": len(codes), "ErrorCount": errors, "DeliveryTimedOutCount": 0}
    return {**command, **counts, "Status": status, "StatusDetails": status}
