"""Follows a list of objects on a thread of its own, and lists them again whenever the watch breaks."""

import threading
from abc import ABC, abstractmethod

from .cluster import Cluster, Json
from .errors import EphemeralError

RETRY_SECONDS = 0.5


class Watch(ABC):
    def __init__(self, cluster: Cluster, path: str, **query: str) -> None:
        self._cluster, self._path, self._query = cluster, path, query
        self._closed = threading.Event()
        self.error: EphemeralError | None = None
        """Why what it knows may be out of date."""
        self._version: str | None = self._list()

    @abstractmethod
    def observe(self, raw: Json, deleted: bool = False) -> None: ...

    @abstractmethod
    def _observe_list(self, items: list[Json], version: str) -> None:
        """All that existed at this resource version."""

    @abstractmethod
    def _lose_sight(self) -> None:
        """Called once for each outage, with `error` set."""

    def start(self) -> None:
        threading.Thread(target=self._keep_watching, name="parsl-ephemeral-watch", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _list(self) -> str:
        items, version = self._cluster.items(self._path, **self._query)
        self.error = None
        self._observe_list(items, version)
        return version

    def _keep_watching(self) -> None:
        while not self._closed.wait(RETRY_SECONDS if self.error else 0):
            try:
                self._version = self._version or self._list()
                self._watch()
            except EphemeralError as error:
                known, self.error, self._version = self.error, error, None
                if not known and not self._closed.is_set():
                    self._lose_sight()

    def _watch(self) -> None:
        for event in self._cluster.watch(self._path, resourceVersion=self._version, **self._query):
            if event["type"] == "ERROR":
                self._version = None
                return
            if event["type"] != "BOOKMARK":
                self.observe(event["object"], deleted=event["type"] == "DELETED")
            self._version = event["object"]["metadata"]["resourceVersion"]
