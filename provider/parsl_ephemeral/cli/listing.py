"""`ls`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from rich.text import Text

from parsl_ephemeral_api import Cost, Phase, Reason
from parsl_ephemeral_api.cost import dollars
from parsl_ephemeral_api.display import age

from ..cluster import Cluster, Json
from .costs import figures
from .output import ESTIMATE, Output, columns, count, plain, wrapped
from .survey import Entry, Workflow, survey

MAX_ROWS = 15
UNSEEN_SECONDS = 10
HEADS = ("BLOCK", "PHASE", "NODES", "TYPE", "ZONE", "AGE", "PER HOUR")
COLOURS = {Phase.PENDING: "yellow", Phase.RUNNING: "green", Phase.SUCCEEDED: "blue", Phase.FAILED: "red"}


def show(cluster: Cluster, out: Output, everything: bool) -> None:
    workflows = survey(cluster)
    out.result(data(cluster, workflows), lines(cluster, workflows, out.console.width, everything))


def data(cluster: Cluster, workflows: list[Workflow]) -> Json:
    now = datetime.now(UTC)
    listed = [
        {"id": each.id, "cost": figures(each.cost(now)), "blocks": [_facts(one) for one in each.entries]}
        for each in workflows
        if each.entries
    ]
    return {"namespace": cluster.namespace, "note": ESTIMATE, "workflows": listed}


def _facts(entry: Entry) -> Json:
    status, created = entry.subject.status, entry.subject.metadata.creation_timestamp
    return {
        "name": entry.name,
        "kind": type(entry.subject).__name__,
        "createdAt": created and created.isoformat(),
        "phase": _phase(entry),
        "reason": status.reason,
        "message": status.message,
        "wantedNodes": entry.subject.spec.nodes,
        "runningNodes": status.running_nodes,
        "nodes": [node.model_dump(mode="json", by_alias=True) for node in entry.nodes],
    }


def lines(cluster: Cluster, workflows: list[Workflow], width: int, everything: bool) -> Iterator[Text]:
    now = datetime.now(UTC)
    if not (workflows := [each for each in workflows if each.entries]):
        yield from wrapped(f"No blocks in the namespace {cluster.namespace!r}.", width)
        return
    for workflow in workflows:
        cost, phases = workflow.cost(now), Counter(map(_phase, workflow.entries))
        tally = ", ".join(f"{phases[each]:,} {each.lower()}" for each in Phase if phases[each])
        spent = f"{dollars(cost.dollars)} so far, {dollars(cost.dollars_per_hour)} an hour"
        yield from wrapped(
            f"Workflow {workflow.id}: {tally}; {'cost unknown' if cost.dollars is None else spent}", width, style="bold"
        )
        entries = workflow.entries if everything else _sample(workflow.entries)
        head, *rows = columns(HEADS, [_row(each, now) for each in entries], width)
        yield head
        said = set()
        for entry, row in zip(entries, rows, strict=True):
            yield row
            reason, message = _why(entry, now)
            why = f"{reason}: {message}" if message and (reason, message) not in said else reason
            said.add((reason, message))
            label = "" if entry.kind == "block" else f"({entry.kind})"
            yield from wrapped(f"{label} {why}", width, 2, COLOURS[_phase(entry)])
        if hidden := len(workflow.entries) - len(entries):
            yield Text(f"... and {count(hidden, 'more block')}. Use --all to list them.", "dim")
        yield Text()
    yield Text(ESTIMATE, "dim")


def _sample(entries: list[Entry]) -> list[Entry]:
    """The newest of each phase and reason in turn, so that no crowd hides a lone failure."""
    seen: Counter[tuple[Phase, str | None]] = Counter()
    turns = {}
    for index, entry in reversed(list(enumerate(entries))):
        state = _phase(entry), entry.subject.status.reason
        seen[state] += 1
        turns[index] = seen[state]
    return [entries[index] for index in sorted(sorted(turns, key=turns.__getitem__)[:MAX_ROWS])]


def _phase(entry: Entry) -> Phase:
    return entry.subject.status.phase or Phase.PENDING


def _row(entry: Entry, now: datetime) -> list[Text]:
    subject, nodes = entry.subject, entry.nodes
    live = [Cost.of(node, now) for node in nodes if node.alive]
    return [
        plain(entry.name),
        plain(_phase(entry), COLOURS[_phase(entry)]),
        plain(f"{subject.status.running_nodes}/{subject.spec.nodes}"),
        _commonest(node.instance_type for node in nodes),
        _commonest(node.zone for node in nodes),
        plain(age(subject.metadata.creation_timestamp, now)),
        plain(dollars(Cost.total(live).dollars_per_hour) if live else "-"),
    ]


def _commonest(values: Iterable[str]) -> Text:
    first, *others = [value for value, _ in Counter(values).most_common()] or ["-"]
    return plain(f"{first}+{len(others)}" if others else first)


def _why(entry: Entry, now: datetime) -> tuple[str, str]:
    subject, status = entry.subject, entry.subject.status
    if not status.reason:
        unseen = (now - (subject.metadata.creation_timestamp or now)).total_seconds() > UNSEEN_SECONDS
        return ("Waiting", "No operator has seen it. Run `parsl-ephemeral doctor`.") if unseen else ("", "")
    whole = status.reason == Reason.RUNNING and status.running_nodes >= subject.spec.nodes
    if whole or status.reason == Reason.COMPLETED:
        return "", ""
    message = plain(status.message or "").plain
    # A failure's message ends with the node's output, whose last words matter most.
    return status.reason, message if len(message) <= 400 else f"{message[:200]} ... {message[-190:]}"
