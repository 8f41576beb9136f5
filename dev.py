"""Set up a checkout in .venv, and run things in it. This file needs only Python 3.11 or later.

python dev.py demo      the three estimators beside a baseline, on real data
python dev.py test      ruff, mypy and the tests, which also build the manual
python dev.py oldest    the tests, on the oldest scikit-learn that the package declares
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
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
PROJECT = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
# For this environment only: the package itself takes a range of versions.
TORCH = "torch==2.13.0"


def python(*arguments: str | Path, cwd: Path = ROOT, path: Path | None = None) -> None:
    """Run the environment's Python, with `path` ahead of what is installed there."""
    env = None if path is None else {**os.environ, "PYTHONPATH": str(path)}
    status = subprocess.run([PYTHON, *arguments], cwd=cwd, env=env).returncode
    if status:
        sys.exit(status)


def install(extra: str = "") -> None:
    """Install the package and an extra, unless that was done since its requirements changed."""
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True)
    stamp = VENV / f"installed{extra}.txt"
    if not stamp.exists() or stamp.read_text(encoding="utf-8") != TORCH + PROJECT:
        print(f"Installing sktop{extra} into {VENV}", flush=True)
        python("-m", "pip", "install", "--quiet", TORCH, "--editable", f".{extra}")
        stamp.write_text(TORCH + PROJECT, encoding="utf-8")


def install_beside(folder: Path, requirement: str | Path) -> None:
    python("-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, requirement)


def pytest(path: Path | None = None) -> None:
    python("-m", "pytest", "--quiet", "--numprocesses", "2", "--dist", "worksteal", path=path)


def demo() -> None:
    install()
    python("examples/quickstart.py")


def test() -> None:
    install("[test]")
    python("-m", "ruff", "check")
    python("-m", "ruff", "format", "--check")
    python("-m", "mypy")
    pytest()


def oldest() -> None:
    install("[test]")
    declared = tomllib.loads(PROJECT)["project"]["dependencies"]
    (lowest,) = (line.replace(">=", "==") for line in declared if line.startswith("scikit-learn"))
    with tempfile.TemporaryDirectory() as folder:
        install_beside(Path(folder), lowest)
        python(
            "-c", "import sklearn; print('scikit-learn', sklearn.__version__)", path=Path(folder)
        )
        pytest(Path(folder))


def package() -> None:
    install("[test]")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python("-m", "build", "--quiet", "--outdir", folder)
        for kind, source in [("wheel", *folder.glob("*.whl")), ("git", f"git+{ROOT.as_uri()}")]:
            install_beside(folder / kind, source)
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
    commands = {command.__name__: command for command in (demo, test, oldest, package, docs)}
    if len(sys.argv) != 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]]()
