"""The command line and `cost()`, on a small workflow and a large one, and the clean-up of an account."""

import time
from statistics import median

from parsl_ephemeral import EphemeralProvider
from tests.harness import eventually

from .bench import Bench, Rows, measure
from .report import Row, at_most, show
from .rig import COMMAND, Rig


def inspect_and_stop(rig: Rig, provider: EphemeralProvider, names: list[str], repeats: int) -> Rows:
    """The workflow must be alone in its namespace. Some of its blocks may still be waiting to launch."""
    rig.wait("Running", names[:1])
    workflow, size, rounds = provider.provider_id, f"{len(names):,} blocks", range(repeats)
    for words, expected in (
        (["ls"], workflow),
        (["ls", "--json"], names[-1]),
        (["cost"], workflow),
        (["logs", names[0]], rig.nodes[names[0]][0]),
        (["doctor"], "It answers."),
    ):
        times = [rig.time_command("parsl-ephemeral", *words, expect=expected) for _ in rounds]
        shown = " ".join(words).replace(names[0], "BLOCK")
        yield at_most(f"`parsl-ephemeral {shown}`, {size}", median(times), None, raw=times)

    times = []
    for _ in rounds:
        started = time.perf_counter()
        assert provider.cost().node_hours
        times.append(time.perf_counter() - started)
    yield at_most(f"`provider.cost()`, {size}", median(times), None, raw=times)

    running, started = len(rig.cloud.instances(ParslWorkflowId=workflow)), time.time()
    returned = rig.time_command("parsl-ephemeral", "stop", workflow, expect=workflow)
    failed = rig.wait("Failed", names) - started
    eventually(lambda: not rig.cloud.instances(ParslWorkflowId=workflow))
    ended = max(each["ended_at"] for each in rig.cloud.instances(live=False, ParslWorkflowId=workflow)) - started
    yield Row(
        f"`parsl-ephemeral stop`, {size}",
        f"{show(returned)}; all `Failed` in {show(failed)}; {running} nodes gone in {show(ended)}",
        raw={"returned": returned, "failed": failed, "nodes": running, "ended": ended},
    )


@measure
def cli(bench: Bench) -> Rows:
    """`busy` gives the same rows for its large workflow."""
    with Rig() as rig:
        provider = rig.provider()
        names = [provider.submit(COMMAND) for _ in range(4)]
        rig.wait("Running", names)
        yield from inspect_and_stop(rig, provider, names, bench.size(3, 1))


@measure
def cleanup(bench: Bench) -> Rows:
    blocks, nodes = 20, bench.size(50, 1)
    with Rig() as rig:
        rig.wait("Running", [rig.block(nodes=nodes) for _ in range(blocks)])
        rig.sandbox.operator.kill()
        left = rig.cloud.instances()
        assert len(left) == blocks * nodes
        command = "parsl-ephemeral-cleanup", "--region", rig.cloud.network()["region"]
        listing = rig.time_command(*command, "--dry-run", expect=left[-1]["id"])
        deleting = rig.time_command(*command, "--yes", expect="Deleted")
        assert all(each["state"] in ("shutting-down", "terminated") for each in rig.cloud.instances())
    yield at_most(f"`parsl-ephemeral-cleanup --dry-run`, {len(left):,} instances", listing, None)
    yield at_most("The same, with `--yes`", deleting, None)
