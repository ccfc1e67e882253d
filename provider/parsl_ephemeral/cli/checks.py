"""`doctor`. A check returns what it found, or raises an error that names the fix."""

import signal
import sys
from collections.abc import Callable

from rich.text import Text

from parsl_ephemeral_api import FleetClass, Readiness
from parsl_ephemeral_api.meta import API_VERSION, GROUP

from ..cluster import Cluster, Json
from ..errors import EphemeralError, ProviderConfigurationError
from . import probes
from .output import Output, count, wrapped
from .survey import KINDS, require_namespace

DRIVER_RIGHTS = (
    (GROUP, "ephemeralblocks", "get list watch create patch delete"),
    (GROUP, "spotfleetrequests", "get list watch"),
    (GROUP, "workflowcosts", "get list watch"),
    ("coordination.k8s.io", "leases", "get create patch delete"),
    ("", "secrets", "create"),
    ("", "events", "list"),
    ("", "configmaps", "get create patch delete"),
)
COLOURS = {"ok": "green", "failed": "red", "skipped": "dim"}


def run(cluster: Cluster, out: Output, class_name: str, launch: bool, address: str | None) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # Unwind, so that a probe's block goes.
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    results: dict[str, Json] = {}

    def check(name: str, look: Callable[[], str], *needs: str) -> None:
        if unmet := [each for each in needs if results[each]["result"] != "ok"]:
            result, message = "skipped", f"Needs the {unmet[0]} check to pass."
        else:
            try:
                result, message = "ok", look()
            except EphemeralError as error:
                result, message = "failed", str(error)
        results[name] = {"name": name, "result": result, "message": message}
        first, *rest = wrapped(message, out.console.width, 19)
        out.lines([Text.assemble((f"{result:9}", COLOURS[result]), f"{name:10}", first[19:]), *rest])

    def dial_back() -> str:
        return probes.dial_back(cluster, out, cluster.fleet_class(class_name), address)

    check("CRDs", lambda: _crds(cluster))
    check("rights", lambda: _rights(cluster), "CRDs")
    check("operator", lambda: probes.operator(cluster, class_name), "CRDs", "rights")
    check("class", lambda: _class(cluster, class_name), "CRDs")
    check("queue", lambda: _queue(cluster.fleet_class(class_name)), "CRDs", "class")
    if launch:
        check("launch", dial_back, "operator", "class")
    failed = sum(each["result"] == "failed" for each in results.values())
    out.result({"namespace": cluster.namespace, "ok": not failed, "checks": list(results.values())})
    if failed:
        raise EphemeralError(f"{count(failed, 'check')} failed.")


def _crds(cluster: Cluster) -> str:
    served = {each["name"] for each in cluster.call("GET", f"/apis/{API_VERSION}")["resources"]}
    if missing := sorted({FleetClass.plural, *(kind.plural for kind in KINDS)} - served):
        raise ProviderConfigurationError(
            f"The cluster lacks {', '.join(missing)}. Ask an admin to upgrade the Helm chart."
        )
    return f"{cluster.host} serves them."


def _rights(cluster: Cluster) -> str:
    require_namespace(cluster)
    namespace = cluster.namespace
    lacking = [
        f"{'/'.join(denied)} {plural}"
        for group, plural, verbs in DRIVER_RIGHTS
        if (denied := [verb for verb in verbs.split() if not _may(cluster, verb, group, plural, namespace)])
    ]
    if lacking:
        what = "run anything" if len(lacking) == len(DRIVER_RIGHTS) else ", ".join(lacking)
        raise ProviderConfigurationError(
            f"You may not {what} in the namespace {namespace!r}. Choose another with -n, or ask an admin to run: "
            f"kubectl create rolebinding NAME -n {namespace} --clusterrole parsl-ephemeral-driver --user YOU"
        )
    return f"You may run workflows in the namespace {namespace!r}."


def _may(cluster: Cluster, verb: str, group: str, plural: str, namespace: str = "") -> bool:
    asked = {"verb": verb, "group": group, "resource": plural, "namespace": namespace}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return bool(cluster.call("POST", path, {"spec": {"resourceAttributes": asked}})["status"]["allowed"])


def _class(cluster: Cluster, name: str) -> str:
    if not _may(cluster, "get", GROUP, FleetClass.plural):
        raise ProviderConfigurationError(
            "You may not read FleetClasses. Ask an admin to add your group to the chart's rbac.classReaders."
        )
    found = cluster.fleet_class(name)
    if refusal := found.refusal(cluster.namespace, probes.smallest_block(found)):
        raise ProviderConfigurationError(refusal)
    if found.status.observed_generation != found.metadata.generation:
        raise ProviderConfigurationError(f"No operator has checked FleetClass {name!r}. {probes.ASK_ADMIN}")
    parts = (each for each in found.status.conditions if each.type not in (Readiness.READY, Readiness.QUEUE))
    if troubles := dict.fromkeys(each.message for each in parts if each.status != "True"):
        raise ProviderConfigurationError(f"FleetClass {name!r} is not ready. {' '.join(troubles)}")
    if not found.spec.limits.largest_block:
        raise ProviderConfigurationError(f"FleetClass {name!r} allows no instances. Ask an admin to raise its limits.")
    usage = f"{found.status.usage.instances} of {found.spec.limits.instances} instances"
    return f"{name!r} is ready in {found.spec.region}, and runs {usage}."


def _queue(fleet_class: FleetClass) -> str:
    if fleet_class.status.holds(Readiness.QUEUE):
        return "The operator gets EC2's interruption warnings."
    condition = fleet_class.status.condition(Readiness.QUEUE)
    why = condition.message if condition else probes.ASK_ADMIN
    raise ProviderConfigurationError(f"Spot nodes would be reclaimed without warning. {why}")
