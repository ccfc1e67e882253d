"""`ls --watch`."""

import threading
import time
from contextlib import nullcontext

from rich.live import Live
from rich.text import Text

from parsl_ephemeral_api import Resource

from ..cluster import Cluster, Json
from ..watch import Watch
from . import listing
from .output import Output, wrapped
from .survey import KINDS, gather, require_namespace

FRAME_SECONDS = 0.5


def follow(cluster: Cluster, out: Output, everything: bool) -> None:
    """Redraws a terminal. Anything else gets one listing, or one line of JSON, for each change."""
    changed = threading.Event()
    mirrors = [Mirror(cluster, kind, changed) for kind in KINDS]
    require_namespace(cluster)
    redraw = out.console.is_interactive and not out.as_json
    with Live(console=out.console, screen=True, auto_refresh=False) if redraw else nullcontext() as live:
        while True:
            changed.clear()
            workflows = gather(each for mirror in mirrors for each in mirror.objects.copy().values())
            lines = listing.lines(cluster, workflows, out.console.width, everything)
            trouble = next((f"Out of date, and retrying. {each.error}" for each in mirrors if each.error), "")
            if live:
                shown = [*wrapped(trouble, out.console.width, style="red"), *lines]
                if len(shown) > (height := out.console.height):
                    shown[height - 1 :] = [Text("The rest does not fit. See ls without --watch.", "dim")]
                live.update(Text("\n").join(shown), refresh=True)
            elif trouble:
                out.note(trouble)
            else:
                out.result(listing.data(cluster, workflows), [*lines, Text()], indent=None)
            time.sleep(FRAME_SECONDS)
            changed.wait(FRAME_SECONDS if live else None)


class Mirror(Watch):
    """The objects of one kind, by name."""

    def __init__(self, cluster: Cluster, kind: type[Resource], changed: threading.Event) -> None:
        self._kind, self._changed = kind, changed
        super().__init__(cluster, kind.path(cluster.namespace))
        self.start()

    def observe(self, raw: Json, deleted: bool = False) -> None:
        if deleted:
            self.objects.pop(raw["metadata"]["name"], None)
        else:
            self.objects[raw["metadata"]["name"]] = self._kind.model_validate(raw)
        self._changed.set()

    def _observe_list(self, items: list[Json], version: str) -> None:
        self.objects: dict[str, Resource] = {raw["metadata"]["name"]: self._kind.model_validate(raw) for raw in items}
        self._changed.set()

    def _lose_sight(self) -> None:
        self._changed.set()
