"""Runs an instance's user data as local processes, each instance under its own `guest/init.py`."""

import asyncio
import contextlib
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import venv
from collections import defaultdict
from pathlib import Path

from .settings import Settings

GUEST = Path(__file__).parent / "guest"
CONSOLE_BYTES = 64 * 1024
CONSOLE_LINE = re.compile(rb"\[ *([\d.]+)\] cloud-init\[\d+\]: (.*)\r\n")
KILLED = 137
MAIN = "main"
METADATA_PATH = "/_metadata/"
STAND_INS = (
    *("shutdown", "poweroff", "halt", "reboot", "systemctl", "sudo", "cloud-init", "aws"),
    *("dnf", "yum", "apt-get", "pip", "pip3"),
)
UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
READ_ONLY = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt", "/boot", "/var/lib"),
    # When the sandbox itself runs as root, file ownership alone would open the kernel's controls.
    *("/sys", "/proc/sys", "/proc/sysrq-trigger"),
)
CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# These would send a virtual environment's packages somewhere on the host.
PIP_DESTINATIONS = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_USER", "PIP_PYTHON", "PIP_CACHE_DIR")

log = logging.getLogger(__name__)


class Machine:
    """`off` resolves once every process has ended: to False if init itself crashed."""

    def __init__(self, folder: Path, confinement: list[str]) -> None:
        self._folder = folder
        self._confinement = confinement
        self._unread = b""
        self._loop = asyncio.get_running_loop()
        self.exit_codes: dict[str, asyncio.Future[int]] = defaultdict(self._loop.create_future)
        self.off: asyncio.Future[bool] = self._loop.create_future()
        # Its own session keeps init alive to clean up when the server's process group is killed.
        self._init = subprocess.Popen(
            [sys.executable, "-P", GUEST / "init.py"],
            bufsize=0,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._init.stdin and self._init.stdout
        self._power_cord, self._reports = self._init.stdin, self._init.stdout
        self._loop.add_reader(self._reports, self._on_report)

    def cut_power(self) -> None:
        self._power_cord.close()

    def run(self, name: str, script: str) -> asyncio.Future[int]:
        """Run a shell script beside the user data. It and its output are kept in the folder `ssm`."""
        path = self._folder / "ssm" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(script if script.startswith("#!") else f"#!/bin/bash\n{script}")
        path.chmod(0o700)
        self._order("run", name, [*self._confinement, str(path)], f"{path}.log")
        return self.exit_codes[name]

    def reboot(self) -> None:
        self._order("reboot")

    def terminate(self) -> None:
        """Send SIGTERM to a container's main process."""
        self._order("terminate")

    def _order(self, *words: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            if not self._power_cord.closed:
                self._power_cord.write(json.dumps(words).encode() + b"\n")

    def _on_report(self) -> None:
        if data := self._reports.read(4096):
            *lines, self._unread = (self._unread + data).split(b"\n")
            for name, code in map(bytes.split, lines):
                self.exit_codes[name.decode()].set_result(int(code))
            return
        self._loop.remove_reader(self._reports)
        self._reports.close()
        self._power_cord.close()
        for exit_code in self.exit_codes.values():
            if not exit_code.done():
                exit_code.set_result(KILLED)
        self.off.set_result(self._init.wait() == 0)


class Host:
    """What all machines share: the stand-in commands, and the way they are confined."""

    def __init__(self, url: str, folder: Path) -> None:
        self._url = url
        self._folder = folder
        self._image = folder / "image"
        self._build_image()
        self._confinement = self._find_confinement()

    def folder(self, instance_id: str) -> Path:
        return self._folder / instance_id

    def boot(self, instance_id: str, region: str, vcpus: int, user_data: bytes, settings: Settings) -> Machine:
        folder = self.folder(instance_id)
        (folder / "tmp").mkdir(parents=True, exist_ok=True)
        script = folder / "user-data"
        script.write_bytes(user_data)
        script.chmod(0o700)
        environment = self._environment(instance_id, region, vcpus, settings)
        return self._power_on(folder, [str(script)], environment)

    def start_container(
        self, task_id: str, region: str, vcpus: int, command: list[str], variables: dict[str, str], settings: Settings
    ) -> Machine:
        """The command's exit code is named MAIN. Variables cannot lead it out of the sandbox."""
        folder = self.folder(task_id)
        (folder / "tmp").mkdir(parents=True)
        own = self._environment(task_id, region, vcpus, settings)
        defaults = {name: own.pop(name) for name in ("LANG", "PARSL_CORES")} | {"AWS_REGION": region}
        own |= {"SANDBOX_CONTAINER": "1", "ECS_CONTAINER_METADATA_URI_V4": self._url + METADATA_PATH + task_id}
        return self._power_on(folder, command, defaults | variables | own, MAIN)

    def output(self, task_id: str) -> list[tuple[float, str]]:
        """The lines that a container has printed, each with the seconds since its start."""
        path = self.folder(task_id) / "console.log"
        lines = CONSOLE_LINE.findall(path.read_bytes()) if path.exists() else []
        return [(float(seconds), text.decode(errors="replace")) for seconds, text in lines if text]

    def console(self, instance_id: str) -> bytes:
        try:
            with (self.folder(instance_id) / "console.log").open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - CONSOLE_BYTES))
                return file.read(CONSOLE_BYTES)
        except FileNotFoundError:
            return b""

    def _environment(self, instance_id: str, region: str, vcpus: int, settings: Settings) -> dict[str, str]:
        folder = self.folder(instance_id)
        tools = self._image / "bare-bin" if settings.bare_image else Path(sys.executable).parent
        return {
            **{name: value for name, value in os.environ.items() if _passes_through(name)},
            "PATH": f"{self._image / 'bin'}:{tools}:/usr/bin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(self._image / "site"),
            "PIP_REQUIRE_VIRTUALENV": "true",
            "AWS_ACCESS_KEY_ID": "node",
            "AWS_SECRET_ACCESS_KEY": "sandbox",
            "AWS_ENDPOINT_URL": self._url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "PARSL_CORES": str(min(vcpus, os.cpu_count() or 1)),
            "SANDBOX_INSTANCE_ID": instance_id,
            "SANDBOX_INSTANCE_FOLDER": str(folder),
            "SANDBOX_PACKAGE_LOCKS": str(settings.package_locks),
            "SANDBOX_REGION": region,
            "SANDBOX_PYTHON": sys.executable,
            "SANDBOX_PYTHON_PREFIX": sys.prefix,
        }

    def _power_on(
        self, folder: Path, command: list[str], environment: dict[str, str], name: str | None = None
    ) -> Machine:
        boot = {"name": name, "command": [*self._confinement, *command], "environment": environment}
        (folder / "boot.json").write_text(json.dumps(boot))
        return Machine(folder, self._confinement)

    def _build_image(self) -> None:
        shutil.rmtree(self._image, ignore_errors=True)
        for name in ("bin", "bare-bin", "site"):
            (self._image / name).mkdir(parents=True)
        for name in STAND_INS:
            shutil.copyfile(GUEST / "stand_in.sh", self._image / "bin" / name)
            (self._image / "bin" / name).chmod(0o755)
        shutil.copyfile(GUEST / "aws.py", self._image / "aws.py")
        shutil.copyfile(GUEST / "sitecustomize.py", self._image / "site" / "sitecustomize.py")
        # An empty environment, because the base interpreter may have Parsl installed too.
        venv.create(self._image / "bare", symlinks=True)
        python = self._image / "bare-bin" / f"python3.{sys.version_info.minor}"
        python.write_text('#!/bin/sh\nexec "${0%/*}/../bare/bin/${0##*/}" "$@"\n')
        python.chmod(0o755)

    def _find_confinement(self) -> list[str]:
        """The command prefix that shields the host, or nothing where user namespaces are forbidden."""
        wanted = [*READ_ONLY, sys.prefix, sys.base_prefix, str(self._image)]
        paths = {Path(path).resolve() for path in wanted if Path(path).exists()}
        outermost = sorted(str(path) for path in paths if paths.isdisjoint(path.parents))
        prefix = [*UNSHARE, "sh", str(GUEST / "confine.sh"), *outermost, "--"]
        probe = [*prefix, "test", "-w", str(self._folder)]
        try:
            subprocess.run(probe, cwd=self._folder, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            log.warning("User namespaces are unavailable: only stand-in commands shield this host.")
            return []
        return prefix


def _passes_through(name: str) -> bool:
    return name in CA_VARIABLES or (name.startswith("PIP_") and name not in PIP_DESTINATIONS)
