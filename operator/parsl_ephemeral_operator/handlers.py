"""kopf's part: watching, and shutting down. The handlers only feed the stores."""

from collections.abc import Awaitable, Callable
from typing import Any

import kopf

from parsl_ephemeral_api.meta import GROUP, VERSION

from .controllers.context import Context
from .kube.login import Login
from .kube.store import Store


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """kopf copies each object to prepare a diff, which only change handlers would use."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    # A watch can stall without closing. These replace it within 25 s.
    settings.watching.server_timeout = 20
    settings.watching.client_timeout = 23
    settings.watching.chunk_size = 500
    settings.networking.request_timeout = 15
    settings.networking.connect_timeout = 5
    settings.networking.error_backoffs = [1] * 60
    settings.queueing.idle_timeout = 1
    return settings


def registry(context: Context, login: Login, step_down: Callable[[], Awaitable[None]]) -> kopf.OperatorRegistry:
    handlers = kopf.OperatorRegistry()

    @kopf.on.login(registry=handlers)
    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        await login.renew()
        known = login.configuration
        scheme, _space, token = known.api_key.get("BearerToken", "").partition(" ")
        return kopf.ConnectionInfo(
            server=known.host,
            ca_path=known.ssl_ca_cert,
            insecure=not known.verify_ssl,
            scheme=scheme or None,
            token=token or None,
            certificate_path=known.cert_file,
            private_key_path=known.key_file,
            proxy_url=known.proxy,
        )

    for store in context.stores:
        _feed(store, handlers)

    @kopf.on.cleanup(registry=handlers)
    async def clean_up(**_: Any) -> None:
        await step_down()

    return handlers


def _feed(store: Store[Any], handlers: kopf.OperatorRegistry) -> None:
    @kopf.on.event(GROUP, VERSION, store.kind.plural, id=store.kind.plural, registry=handlers)
    async def observe(event: kopf.RawEvent, **_: Any) -> None:
        if event["type"] == "DELETED":
            store.observe_deletion(event["object"])
        else:
            store.observe(event["object"])
