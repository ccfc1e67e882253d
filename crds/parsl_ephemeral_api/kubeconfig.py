"""Picks the context that kubectl would. Given several files, the Python client may pick another cluster's."""

import os
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, Field, ValidationError

Entry = dict[str, Any]

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class KubeconfigError(Exception):
    pass


class _File(BaseModel):
    current: str | None = Field(None, alias="current-context")
    contexts: list[Entry] | None = None
    clusters: list[Entry] | None = None
    users: list[Entry] | None = None


class Kubeconfig:
    """One context of some files, of which the first to give a value wins."""

    def __init__(self, files: str, context: str | None = None) -> None:
        paths = (Path(each).expanduser() for each in files.split(os.pathsep) if each)
        self._files = {path.absolute(): _read(path) for path in paths if path.exists()}
        self.name = context or next((each.current for each in self._files.values() if each.current), "")
        if not self.name:
            raise KubeconfigError("it has no current context" if self._files else "there is no such file")
        self._context = self._entry("context", self.name)
        self.namespace = str(self._context.get("namespace") or "default")
        self._cluster = self._entry("cluster", self._context.get("cluster"))
        self._user = self._entry("user", self._context["user"]) if self._context.get("user") else {}
        if "as" in self._user:
            raise KubeconfigError("its user impersonates another with `as`, which only kubectl can do")
        if token_file := self._user.pop("tokenFile", None):
            self._user["token"] = Path(token_file).read_text().strip()

    def _entry(self, kind: str, name: object) -> Entry:
        for path, file in self._files.items():
            for each in getattr(file, f"{kind}s") or ():
                if each.get("name") == name and isinstance(each.get(kind), dict):
                    return _anchored(each[kind], path.parent)
        raise KubeconfigError(f"it has no {kind} {name!r}; `kubectl config get-{kind}s` lists those that it has")

    def as_dict(self) -> Entry:
        """For the client's `load_kube_config_from_dict`."""
        return {
            "current-context": "chosen",
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
            "clusters": [{"name": "chosen", "cluster": self._cluster}],
            "users": [{"name": "chosen", "user": self._user}],
        }


def usual_files() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def in_pod() -> bool:
    """Whether the pod's own credentials are the ones to use."""
    has_kubeconfig = os.environ.get("KUBECONFIG") or Path(usual_files()).expanduser().exists()
    return "KUBERNETES_SERVICE_HOST" in os.environ and not has_kubeconfig


def _read(path: Path) -> _File:
    # Neither error is passed on, since each quotes the file, and with it perhaps a token.
    try:
        return _File.model_validate(yaml.safe_load(path.read_bytes()) or {})
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise KubeconfigError(f"{path} is not YAML{f' at line {mark.line + 1}' if mark else ''}") from None
    except ValidationError:
        raise KubeconfigError(f"{path} is not a kubeconfig") from None


def _anchored(entry: Entry, folder: Path) -> Entry:
    """A relative path starts from the file that holds it."""
    entry = entry | {name: str(folder / entry[name]) for name in _PATH_FIELDS if entry.get(name)}
    if os.sep in (command := (entry.get("exec") or {}).get("command", "")):
        entry["exec"] = entry["exec"] | {"command": str(folder / command)}
    return entry
