"""Whether a request has come to its end, and how to say so."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from parsl_ephemeral_api import Milestone, Node, Reason, RequestSpec, RequestStatus
from parsl_ephemeral_api.display import printable
from parsl_ephemeral_api.meta import STOP_ANNOTATION

from . import sightings
from .launching import launch_deadline
from .sightings import Sighting

_STEPS = {
    "files": ("Fetching the Secret's files", "Let the instance profile read the parameter, and the subnet reach SSM."),
    "install": ("Installing Python", "Correct the package list, or give the subnet a route to the internet."),
    "workerInit": ("workerInit", "Correct workerInit; any command in it that fails ends it."),
    "versions": ("The version check", "Make workerInit and the image leave the driver's versions on PATH."),
}
_COMMAND = ("The command", "Correct the command, or what it needs.")
_BAD_VOLUME = ("Client.InternalError", "Client.InvalidKMSKey", "Client.InvalidSnapshot", "Client.VolumeLimit")


@dataclass(frozen=True)
class Verdict:
    reason: Reason
    message: str
    exit_code: int | None = None
    release_at: datetime | None = None
    """Until when the nodes are kept."""


def requested_stop(annotations: Mapping[str, str]) -> Verdict | None:
    """The stop annotation holds a message, which a driver starts with "BootTimeout: "."""
    if (text := annotations.get(STOP_ANNOTATION)) is None:
        return None
    text = printable(text[:2000])
    prefix = f"{Reason.BOOT_TIMEOUT}: "
    reason = Reason.BOOT_TIMEOUT if text.startswith(prefix) else Reason.STOPPED
    return Verdict(reason, text.removeprefix(prefix) or "Stopped on request.")


def lease_expired(name: str) -> Verdict:
    return Verdict(
        Reason.LEASE_EXPIRED,
        f"The Lease {name} was not renewed, so its driver has died or cannot reach the cluster. "
        "Run the workflow again; if the driver was only asleep, raise lease_seconds.",
    )


def judge(spec: RequestSpec, status: RequestStatus, news: Mapping[str, Sighting], now: datetime) -> Verdict | None:
    if status.walltime_ends_at and now >= status.walltime_ends_at:
        return Verdict(
            Reason.WALLTIME_EXCEEDED,
            f"The walltime of {spec.walltime_seconds} s is up. Raise walltimeSeconds for longer work.",
        )
    if status.taking_over:
        return None  # Whatever befalls those nodes, new ones can still be launched.
    for node in status.nodes:
        if (node.reclaim_at or not node.alive) and (verdict := _judge_node(node, news.get(node.id, Sighting()))):
            return verdict
    if len(status.nodes) < spec.min_nodes:
        return _judge_launch(spec, status, now)
    if status.attempt is None and all(node.exit_code == 0 for node in status.nodes):
        return Verdict(Reason.COMPLETED, "The command succeeded on every node.", 0)
    return None


def _judge_node(node: Node, sighting: Sighting) -> Verdict | None:
    who = f"{node.id} ({node.instance_type} in {node.zone})"
    if sighting.warning and node.reclaim_at:
        message = f"AWS has scheduled {printable(sighting.warning)} for {who}. Run the work on a new block."
        return Verdict(Reason.SPOT_INTERRUPTED, message)
    if node.reclaim_at or node.end_cause == sightings.RECLAIMED:
        deed = f"will reclaim {who} at {node.reclaim_at:%H:%M:%S %Z}" if node.reclaim_at else f"reclaimed {who}"
        message = f"AWS {deed}. Run the work on a new block; more instance types make reclaims rarer."
        return Verdict(Reason.SPOT_INTERRUPTED, message)
    if node.end_cause == sightings.POWERED_OFF:
        return _judge_exit(who, sighting) if node.exit_code != 0 else None
    if node.end_cause is None:
        return None
    if node.end_cause.startswith(sightings.FAILED_TO_START):
        if re.search(r"(?i)too ?many ?requests|rate exceeded|network interface", node.end_cause):
            cause = printable(node.end_cause)
            return Verdict(Reason.CLOUD_ERROR, f"ECS could not start {who} ({cause}). Copy a public image to ECR.")
        return Verdict(
            Reason.INVALID_CONFIGURATION,
            f"ECS could not start {who} ({printable(node.end_cause)}). "
            "Check the image's name, the execution role, and the subnets' route to the registry.",
        )
    if node.end_cause.startswith(_BAD_VOLUME):
        return Verdict(
            Reason.INVALID_CONFIGURATION,
            f"EC2 could not give {who} its volumes ({node.end_cause}). "
            "Check that the account's EBS key lets the operator's role use it, and the EBS storage quota.",
        )
    deed = {
        sightings.TERMINATED_BY_CALL: "was terminated or stopped by someone else; CloudTrail shows by whom",
        sightings.VANISHED: "is no longer known to EC2",
    }.get(node.end_cause, f"ended without warning ({node.end_cause})")
    return Verdict(Reason.INSTANCE_LOST, f"{who} {deed}. Run the work on a new block.")


def _judge_exit(who: str, sighting: Sighting) -> Verdict | None:
    if (report := sighting.report) is None:
        return None
    output = f" Its last output:\n{report.output}" if report.output else " It printed nothing."
    if report.code is None:
        message = f"{who} powered off without reporting an exit code. Check that the image runs user data."
        return Verdict(Reason.COMMAND_FAILED, message + output)
    step, fix = _STEPS.get(report.step, _COMMAND)
    return Verdict(Reason.COMMAND_FAILED, f"{step} exited with code {report.code} on {who}. {fix}{output}", report.code)


def _judge_launch(spec: RequestSpec, status: RequestStatus, now: datetime) -> Verdict | None:
    deadline, obstacle = launch_deadline(spec, status), status.condition(Milestone.LAUNCHED)
    if deadline is None or now < deadline or obstacle is None:
        return None
    if status.attempt and obstacle.reason != Reason.CLOUD_ERROR:
        return None  # EC2 is about to answer.
    waited_for = {Reason.CLASS_LIMIT_REACHED: Reason.QUOTA_EXCEEDED, Reason.LAUNCHING: Reason.INSUFFICIENT_CAPACITY}
    return Verdict(
        waited_for.get(Reason(obstacle.reason), Reason(obstacle.reason)),
        f"Only {len(status.nodes)} of the {spec.min_nodes} needed nodes launched "
        f"in {spec.launch_timeout_seconds} s. {obstacle.message}",
    )
