"""Running, reading and stopping Fargate tasks, and their logs. moto keeps clusters and log groups."""

import json
import re
from typing import Any

from .. import account
from ..faults import Lifecycle
from ..task import Definition, Task
from ..wire import AwsError, Call, Json, Reply
from ..world import World
from .ecs import checked_tags, ecs_page, invalid, listed_tags
from .launching import find_subnet, security_groups
from .registry import action
from .task_definitions import checked_size, find_definition

NO_CAPACITY = "Capacity is unavailable at this time. Please try again later or in a different availability zone"
LOG_TOKENS = {"b": "nextBackwardToken", "f": "nextForwardToken"}
LIFECYCLES: dict[str, Lifecycle] = {"FARGATE": "on-demand", "FARGATE_SPOT": "spot"}


@action("ecs", "RunTask")
async def run_task(world: World, call: Call) -> Json:
    cluster, token = _cluster(call), call.params.get("clientToken")
    if token and not re.fullmatch(r"[!-~]{1,64}", token):
        raise invalid("clientToken must be at most 64 printable ASCII characters.")
    outcome = world.fargate.client_tokens.get((cluster.arn, token or ""))
    params, tasks, failures = outcome = outcome or (call.params, *_run_task(world, call, cluster))
    if token:
        world.fargate.client_tokens[cluster.arn, token] = outcome
    if params != call.params:
        message = "The RunTask request could not be processed due to conflicts."
        raise AwsError("ConflictException", message, resourceIds=[task.arn for task in tasks])
    return {"tasks": [_describe(task, tags=True) for task in tasks], "failures": failures}


def _run_task(world: World, call: Call, cluster: Any) -> tuple[list[Task], list[Json]]:
    params = dict(call.params)
    if not 1 <= (count := params.get("count", 1)) <= 10:
        raise invalid("count must be between 1 and 10.")
    if not re.fullmatch(r"[\w/-]{0,128}", params.get("startedBy", ""), re.ASCII):
        raise invalid("startedBy takes up to 128 letters, numbers, hyphens, slashes and underscores.")
    if not (definition := find_definition(world, call.region, params.get("taskDefinition", ""))):
        raise AwsError("ClientException", "TaskDefinition not found.")
    if definition.fields["status"] != "ACTIVE":
        raise invalid("TaskDefinition is inactive")
    params["overrides"] = _checked_overrides(params.get("overrides", {}), definition)
    tags = definition.tags if params.get("propagateTags") == "TASK_DEFINITION" else {}
    tags = tags | checked_tags(params.get("tags", []))
    lifecycle, subnets = _lifecycle(params, cluster), _subnets(call)
    if fault := world.faults.take(call.action, "errors"):
        return [], [{"reason": fault.code}]

    tasks, failures = [], []
    for _ in range(count):
        turn = len(world.fargate.tasks) % len(subnets)
        for subnet in subnets[turn:] + subnets[:turn]:
            zone = subnet.availability_zone
            limits = [limit for limit in world.faults.limits if limit.covers("fargate", zone, lifecycle)]
            if all(limit.available for limit in limits):
                for limit in limits:
                    limit.available -= 1
                delay = world.settings.visibility_delay
                tasks.append(Task(definition, params, cluster.arn, lifecycle, zone, subnet.id, dict(tags), delay))
                world.fargate.launch(tasks[-1])
                break
        else:
            code = next(limit.code for limit in limits if not limit.available)
            failures.append({"reason": NO_CAPACITY if code == "InsufficientInstanceCapacity" else code})
    return tasks, failures


def _checked_overrides(overrides: Json, definition: Definition) -> Json:
    if len(json.dumps(overrides, separators=(",", ":"))) > 8192:
        raise invalid("Container Overrides length must be at most 8192")
    for override in overrides.get("containerOverrides", []):
        if (name := override.get("name")) != definition.fields["containerDefinitions"][0]["name"]:
            raise invalid(f"Override for container named {name} is not a container in the TaskDefinition.")
    fields = definition.fields | overrides
    known = {name for role in account.backend("iam", "aws").roles.values() for name in (role.arn, role.name)}
    for role in filter(None, map(fields.get, ("executionRoleArn", "taskRoleArn"))):
        if role not in known:
            message = f"ECS was unable to assume the role '{role}' that was provided for this task."
            raise AwsError("ClientException", message)
    size = checked_size(fields, "InvalidParameterException")
    return {name: size.get(name, value) for name, value in overrides.items()}


def _lifecycle(params: Json, cluster: Any) -> Lifecycle:
    strategy = params.get("capacityProviderStrategy")
    if strategy and "launchType" in params:
        raise invalid("Specifying both a launch type and capacity provider strategy is not supported.")
    if params.get("launchType") == "FARGATE":
        return "on-demand"
    if "launchType" in params or not (strategy := strategy or cluster.default_capacity_provider_strategy):
        raise invalid("No Container Instances were found in your cluster.")
    if len(strategy) > 1:
        raise AwsError("UnsupportedFeatureException", "The sandbox takes one capacity provider at a time.")
    provider = strategy[0].get("capacityProvider")
    if provider not in LIFECYCLES or provider not in (cluster.capacity_providers or []):
        raise invalid("The strategy cannot contain a capacity provider that is not associated with the cluster.")
    return LIFECYCLES[provider]


def _subnets(call: Call) -> list[Any]:
    network = call.params.get("networkConfiguration", {}).get("awsvpcConfiguration")
    if not network:
        raise invalid("Network Configuration must be provided when networkMode 'awsvpc' is specified.")
    ids, groups = network.get("subnets", []), network.get("securityGroups", [])
    if not (1 <= len(ids) <= 16 and all(ids)) or len(groups) > 5:
        raise invalid("A task takes 1 to 16 subnets, and at most 5 security groups.")
    try:
        subnets = [find_subnet(call.region, {"SubnetId": each}) for each in ids]
        for subnet in subnets:
            security_groups(call.region, {"SecurityGroupIds": groups}, subnet)
    except AwsError as error:
        kind = "subnet" if "Subnet" in error.code else "security group"
        raise invalid(f"Error retrieving {kind} information: {error.message} (ErrorCode: {error.code})") from None
    return subnets


@action("ecs", "DescribeTasks")
async def describe_tasks(world: World, call: Call) -> Json:
    cluster, names = _cluster(call), call.params.get("tasks", [])
    if not 1 <= len(names) <= 100:
        raise invalid("tasks can have at most 100 items." if names else "Tasks cannot be empty.")
    found = {name.rpartition("/")[2]: _find(world, cluster, name) for name in names}
    prefix, tags = cluster.arn.replace(":cluster/", ":task/"), "TAGS" in call.params.get("include", [])
    return {
        "tasks": [_describe(task, tags) for task in found.values() if task],
        "failures": [{"arn": f"{prefix}/{key}", "reason": "MISSING"} for key, task in found.items() if not task],
    }


@action("ecs", "ListTasks")
async def list_tasks(world: World, call: Call) -> Json:
    cluster, params = _cluster(call), call.params
    if "startedBy" in params and params.keys() & {
        "family",
        "launchType",
        "serviceName",
        "containerInstance",
        "desiredStatus",
    }:
        raise invalid("cannot specify startedBy with other arguments")

    def keep(task: Task) -> bool:
        return (
            (task.cluster_arn, task.desired_status) == (cluster.arn, params.get("desiredStatus", "RUNNING"))
            and params.get("startedBy") in (None, task.request.get("startedBy"))
            and params.get("family") in (None, task.definition.fields["family"])
            and params.get("launchType", "FARGATE") == "FARGATE"
            and world.fargate.visible(task)
        )

    found, token = ecs_page(call, list(world.fargate.tasks.values()), keep)
    return {"taskArns": [task.arn for task in found], "nextToken": token}


@action("ecs", "StopTask")
async def stop_task(world: World, call: Call) -> Json:
    if not (task := _find(world, _cluster(call), call.params.get("task", ""))):
        raise invalid("The referenced task was not found.")
    world.fargate.stop(task, call.params.get("reason", "Task stopped by user"))
    return {"task": _describe(task, tags=False)}


@action("logs", "GetLogEvents")
async def get_log_events(world: World, call: Call) -> Json | Reply:
    params = call.params
    place = (call.region, params.get("logGroupName"), params.get("logStreamName", ""))
    task = world.fargate.tasks.get(place[2].rpartition("/")[2])
    if not (task and "startedAt" in task.times and (options := task.log_options)):
        return account.forward(call)
    stream = f"{options['awslogs-stream-prefix']}/{task.container['name']}/{task.id}"
    if place != (options["awslogs-region"], options["awslogs-group"], stream):
        return account.forward(call)
    events = [
        {"timestamp": at, "ingestionTime": at, "message": text}
        for seconds, text in world.host.output(task.id)
        if params.get("startTime", 0) <= (at := int((task.times["startedAt"] + seconds) * 1000))
        and at < params.get("endTime", at + 1)
    ]
    token = params.get("nextToken") or ("f/0" if params.get("startFromHead") else f"b/{len(events)}")
    if not (parts := re.fullmatch(r"([fb]/(\d+))(\+*)", token)):
        raise invalid("The specified nextToken is invalid.")
    position, limit = int(parts[2]), params.get("limit", 10_000)
    at_end = position == (len(events) if token[0] == "f" else 0)
    if len(parts[3]) < world.settings.empty_log_pages and not at_end:  # Each plus stands for one empty page.
        return {"events": [], **{name: f"{way}{token[1:]}+" for way, name in LOG_TOKENS.items()}}
    start = position if token[0] == "f" else max(0, position - limit)
    found = events[start : position + limit if token[0] == "f" else position]
    return {"events": found, "nextBackwardToken": f"b/{start}", "nextForwardToken": f"f/{start + len(found)}"}


def _cluster(call: Call) -> Any:
    name = call.params.get("cluster", "default").rpartition("/")[2]
    cluster = account.backend("ecs", call.region).clusters.get(name)
    if not cluster or cluster.status != "ACTIVE":
        raise AwsError("ClusterNotFoundException", "Cluster not found.")
    return cluster


def _find(world: World, cluster: Any, name: str) -> Task | None:
    task = world.fargate.tasks.get(name.rpartition("/")[2])
    return task if task and task.cluster_arn == cluster.arn and world.fargate.visible(task) else None


def _describe(task: Task, tags: bool) -> Json:
    return task.describe() | {"tags": listed_tags(task.tags if tags else {})}
