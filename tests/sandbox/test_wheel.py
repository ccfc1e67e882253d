"""The demo, from a built wheel and outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

PACKAGES = ("parsl_ephemeral", "parsl_ephemeral_api", "parsl_ephemeral_operator", "parsl_ephemeral_sandbox")


def install_wheel(checkout, prefix):
    """Makes an environment with the wheel in it, which borrows only the dependencies from this one."""
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", prefix], cwd=checkout, check=True)
    venv.create(prefix, symlinks=True)
    python = prefix / "bin" / "python"
    [wheel] = prefix.glob("*.whl")
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel], check=True
    )
    # Python does not follow .pth files in a folder that a .pth file added, so the editable install is unseen.
    [site_packages] = prefix.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    for name in ("interchange.py", "process_worker_pool.py"):
        script = prefix / "bin" / name
        script.write_text(f"#!{python}\n" + Path(sysconfig.get_path("scripts"), name).read_text())
        script.chmod(0o755)


def test_demo_runs_from_a_wheel(tmp_path, pytestconfig):
    prefix, elsewhere = tmp_path / "env", tmp_path / "elsewhere"
    install_wheel(pytestconfig.rootpath, prefix)
    elsewhere.mkdir()
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *args):
        result = subprocess.run(
            [prefix / "bin" / program, *args], cwd=elsewhere, env=env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    for package in PACKAGES:
        origin = run("python", "-c", f"import importlib.util as u; print(u.find_spec({package!r}).origin)")
        assert Path(origin).is_relative_to(prefix)

    output = run("parsl-ephemeral-sandbox", "demo")

    assert "SpotInterrupted" in output
    assert len({line.split()[2] for line in output.splitlines() if " Running " in line}) == 3
    assert "The result is right" in output
    assert "No instance is left, of the 3 launched" in output
    assert list(elsewhere.iterdir()) == []
