"""The workflow's Lease. It has one holder at a time, and while it is renewed the operator keeps the blocks."""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from parsl_ephemeral_api.display import printable
from parsl_ephemeral_api.meta import STOP_ANNOTATION, WORKFLOW_LABEL, lease_path, lease_reference
from parsl_ephemeral_api.names import lease_name

from .cluster import Cluster, Conflict, Json
from .errors import EphemeralError, ProviderConfigurationError, ResourceNotFoundError

log = logging.getLogger(__name__)

RENEW_SECONDS = 2
SILENCE_SECONDS = 10
"""A holder that renews no more for this long is taken for dead."""


class Lease:
    def __init__(self, cluster: Cluster, workflow: str, seconds: int, end_run: Callable[[str], None]) -> None:
        self._cluster, self._workflow, self._seconds, self._end_run = cluster, workflow, seconds, end_run
        self.name = lease_name(workflow)
        self._path = lease_path(cluster.namespace, self.name)
        self._holder = f"{socket.gethostname()} pid {os.getpid()} ({secrets.token_hex(2)})"
        self._released = threading.Event()
        self._writing = threading.Lock()
        self.superseded = False
        self._stored, self._renewed_at = self._acquire(), time.time()
        threading.Thread(target=self._keep_renewing, name="parsl-ephemeral-lease", daemon=True).start()

    def owner_reference(self) -> Json:
        if time.time() - self._renewed_at > self._seconds / 2:
            self.renew()  # It may have expired, and been deleted with all that it owned.
        return lease_reference(self._stored).manifest()

    def _acquire(self) -> Json:
        first, deadline = self._cluster.find(self._path), time.monotonic() + SILENCE_SECONDS
        while True:
            current = self._cluster.find(self._path) if first else None
            held = current is not None and "holderIdentity" in current["spec"]
            if held and current and first and current["spec"] != first["spec"]:
                raise ProviderConfigurationError(
                    f"The workflow {self._workflow} is in use by {_holder_of(current)}. End that program, call its "
                    "provider's shutdown(), or give this one another provider_id or state location."
                )
            if not held or time.monotonic() > deadline:
                with suppress(Conflict):
                    return self._write(current, {STOP_ANNOTATION: None})
                first = self._cluster.find(self._path)
            time.sleep(0.2)

    def _write(self, current: Json | None, annotations: Json | None = None) -> Json:
        """Fails with Conflict if the Lease is not as `current` shows it."""
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        spec = {"holderIdentity": self._holder, "leaseDurationSeconds": self._seconds, "renewTime": now}
        if current:
            metadata = {"resourceVersion": current["metadata"]["resourceVersion"], "annotations": annotations or {}}
            return self._cluster.call("PATCH", self._path, {"metadata": metadata, "spec": spec})
        metadata = {"name": self.name, "labels": {WORKFLOW_LABEL: self._workflow}}
        return self._cluster.call("POST", lease_path(self._cluster.namespace), {"metadata": metadata, "spec": spec})

    def renew(self) -> None:
        with self._writing:
            if self._released.is_set():
                return
            try:
                self._stored = self._write(self._stored)
            except (Conflict, ResourceNotFoundError):
                current = self._cluster.find(self._path)
                if current and current["spec"].get("holderIdentity") != self._holder:
                    self.superseded = True
                    self._released.set()
                    self._end_run(f"{_holder_of(current)} took over the workflow while this driver was silent.")
                    return
                self._stored = self._write(current)
            self._renewed_at = time.time()  # The monotonic clock stops while a laptop sleeps.
            if (order := self._stored["metadata"].get("annotations", {}).get(STOP_ANNOTATION)) is not None:
                self._end_run(f"The workflow was stopped: {printable(order)}")

    def _keep_renewing(self) -> None:
        failing = False
        while not self._released.wait(min(1 if failing else RENEW_SECONDS, self._seconds / 5)):
            try:
                self.renew()
                failing = False
            except EphemeralError as error:
                if not failing:
                    log.warning("Cannot renew the Lease %s, and will keep trying. %s", self.name, error)
                failing = True

    def release(self) -> None:
        self._released.set()
        with self._writing, suppress(ResourceNotFoundError):
            self._cluster.call("DELETE", self._path)

    def vacate(self) -> None:
        """Leave the Lease, and what it owns, for the next holder to take at once."""
        self._released.set()
        with self._writing:
            self._cluster.call("PATCH", self._path, {"spec": {"holderIdentity": None}})

    def abandon(self) -> None:
        """Stop renewing, so that the operator ends whatever is left."""
        self._released.set()


def _holder_of(lease: Json) -> str:
    return printable(lease["spec"].get("holderIdentity", "another driver"))
