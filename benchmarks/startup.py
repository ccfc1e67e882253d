"""The other ways in: kubectl, importing and constructing the provider, and the commands."""

import subprocess
import sys
import time
from importlib.metadata import distribution
from pathlib import Path
from statistics import median

from parsl_ephemeral.state import StateStoreType

from . import contenders
from .bench import Bench, Rows, measure
from .contenders import OURS, PEERS, each
from .report import at_most, show


@measure
def kubectl(bench: Bench) -> Rows:
    rig, applies, deletions = bench.hollow, [], []
    for _ in range(bench.size(3, 1)):
        manifest, started = rig.manifest(), time.time()
        rig.sandbox.apply(manifest)
        name = manifest["metadata"]["name"]
        applies.append(rig.wait("Running", [name]) - started)
        deletions.append(rig.time_deletion(name))
    yield at_most("`kubectl apply` to `Running`", median(applies), None, raw=applies)
    yield at_most("Deletion to terminated and gone", median(deletions), None, raw=deletions)


@measure
def imports(bench: Bench) -> Rows:
    peers = {name: contenders.prepare(bench.hollow, name, "startup")() for name in (OURS, *PEERS)}
    ours = peers.pop(OURS)
    for step, name in (("import", "Importing the provider, with Parsl"), ("construct", "Constructing it")):
        theirs = {peer: result[step] for peer, result in peers.items()}
        yield at_most(name, ours[step], None, peers=each(theirs, show), raw=theirs)


@measure
def stores(bench: Bench) -> Rows:
    """Each time in a new process, since the stores in AWS import boto3."""
    rig, bucket = bench.hollow, "state"
    rig.sandbox.aws("s3").create_bucket(Bucket=bucket)
    for store in StateStoreType:
        options = {"state_store_type": store.value} | ({"s3_bucket": bucket} if store == StateStoreType.S3 else {})
        times = [contenders.prepare(rig, OURS, "startup", **options)()["construct"] for _ in range(bench.size(3, 1))]
        yield at_most(f"Constructing the provider with the `{store.value}` store", median(times), None, raw=times)


@measure
def commands(bench: Bench) -> Rows:
    for name in sorted(distribution("parsl-ephemeral-operator").entry_points.select(group="console_scripts").names):
        times = []
        for _ in range(bench.size(3, 1)):
            started = time.perf_counter()
            subprocess.run([Path(sys.executable).with_name(name), "--help"], check=True, capture_output=True)
            times.append(time.perf_counter() - started)
        yield at_most(f"`{name} --help`", median(times), None, raw=times)
