"""Set up a checkout in .venv, and run things in it. This file needs only Python 3.11 or later.

python dev.py demo      the three estimators beside a baseline, on real data
python dev.py quick     the tests that are not marked slow
python dev.py test      ruff, mypy and all tests, which also run and build the manual
python dev.py oldest    the quick tests, on every declared lower bound (needs Python 3.11 or 3.12)
python dev.py package   a short demo, installed elsewhere from a wheel and from a git URL
python dev.py docs      the manual, into docs/_build
"""

import os
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
OLDEST_VENV = ROOT / ".venv-oldest"
PROJECT = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
# The release that the documented figures come from. The package itself takes a range of them.
TORCH = "torch==2.13.0"
PIP_INSTALL = ("-m", "pip", "install", "--quiet", "--no-compile")
PYTEST = ("-m", "pytest", "--quiet", "--numprocesses", "2", "--dist", "worksteal")
QUICK = (*PYTEST, "-m", "not slow")


def interpreter(environment: Path) -> Path:
    """Return the Python of a virtual environment, which is created if it is not there."""
    path = environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not path.exists():
        venv.create(environment, with_pip=True)
    return path


def python(
    *arguments: str | Path, environment: Path = VENV, cwd: Path = ROOT, path: Path | None = None
) -> None:
    """Run an environment's Python, with `path` ahead of what is installed there."""
    # Packages are installed without bytecode, so Python must keep what it compiles on first use.
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    if path is not None:
        variables["PYTHONPATH"] = str(path)
    command = [interpreter(environment), *arguments]
    if status := subprocess.run(command, cwd=cwd, env=variables).returncode:
        sys.exit(status)


def install(extra: str = "") -> None:
    """Install the package and an extra, unless that was done since its requirements changed."""
    stamp = VENV / f"installed{extra}.txt"
    if stamp.exists() and stamp.read_text(encoding="utf-8") == TORCH + PROJECT:
        return
    print(f"Installing sktop{extra} into {VENV}", flush=True)
    # Where this release has no wheel the step fails, and the next takes one that has.
    subprocess.run([interpreter(VENV), *PIP_INSTALL, TORCH], capture_output=True)
    python(*PIP_INSTALL, "--editable", f".{extra}")
    stamp.write_text(TORCH + PROJECT, encoding="utf-8")


def lower_bounds() -> list[str]:
    """Return what the tests require, with each lower bound made exact."""
    project = tomllib.loads(PROJECT)["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "bench"]
    lines = [line for group in (project["dependencies"], *extras) for line in group]
    return [line.replace(">=", "==") for line in lines if not line.startswith("sktop")]


def demo() -> None:
    install()
    python("examples/quickstart.py")


def quick() -> None:
    install("[test]")
    python(*QUICK)


def test() -> None:
    install("[test]")
    python("-m", "ruff", "check")
    python("-m", "ruff", "format", "--check")
    python("-m", "mypy")
    python(*PYTEST)


def oldest() -> None:
    # On Linux, torch brings 5 GB of CUDA libraries, which uv installs much faster than pip.
    python(*PIP_INSTALL, "uv", environment=OLDEST_VENV)
    uv_install = ("-m", "uv", "pip", "install", "--quiet", "--python", interpreter(OLDEST_VENV))
    python(*uv_install, *lower_bounds(), environment=OLDEST_VENV)
    # sktop itself is not built here, so that this can run beside `package`, which builds it.
    python(*QUICK, environment=OLDEST_VENV, path=ROOT)


def package() -> None:
    install("[test]")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python("-m", "build", "--quiet", "--outdir", folder)
        for kind, source in [("wheel", *folder.glob("*.whl")), ("git", f"git+{ROOT.as_uri()}")]:
            python(*PIP_INSTALL, "--no-deps", "--target", folder / kind, source)
            check = (
                "import pathlib, runpy, sys, sktop;"
                "home = pathlib.Path(sktop.__file__).parent;"
                "assert home.parent.samefile(sys.argv[1]) and (home / 'py.typed').exists();"
                "runpy.run_path(sys.argv[2])['main'](small=True)"
            )
            example = ROOT / "examples/quickstart.py"
            python("-c", check, folder / kind, example, cwd=folder, path=folder / kind)


def docs() -> None:
    install("[docs]")
    python("-m", "sphinx", "--fail-on-warning", "docs", "docs/_build")


if __name__ == "__main__":
    commands = {command.__name__: command for command in (demo, quick, test, oldest, package, docs)}
    if len(sys.argv) != 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]]()
