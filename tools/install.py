"""Make .venv and install the project into it, with the CPU build of torch where there is no GPU."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

PYTHON = Path(".venv") / ("Scripts" if sys.platform == "win32" else "bin") / "python"
TORCH = "torch==2.13.0"  # the release that the tests have been run with
CPU_WHEELS = "https://download.pytorch.org/whl/cpu"  # the makers' own; PyPI's Linux build brings gigabytes of CUDA
INSTALL = ("-m", "pip", "install", "--no-compile")  # pip would spend half of its time on modules that we never import


def python(*arguments: str, quiet: bool = False) -> bool:
    return subprocess.run([str(PYTHON), *arguments], capture_output=quiet, check=False).returncode == 0


def has_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return tool is not None and subprocess.run([tool, "-L"], capture_output=True, check=False).returncode == 0


def install_torch() -> None:
    if python("-c", "import torch", quiet=True) or sys.platform != "linux" or has_gpu():
        return  # the default build is the right one
    install, build = (*INSTALL, "--no-deps"), f"{TORCH}+cpu"
    print("Installing the CPU build of torch", flush=True)
    # First from wherever pip is set up to look, which may be a mirror on a machine with no other way out.
    if not (
        python(*install, build, quiet=True) or python(*install, "--retries", "1", "--index-url", CPU_WHEELS, build)
    ):
        print("No CPU build of torch could be had; taking the default build, which is larger.", flush=True)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can check the version)
        sys.exit("SearchEval needs Python 3.11 or later. Name one with `make PYTHON=python3.12 ...`.")
    if not python_ready():
        venv.create(".venv", with_pip=True, symlinks=sys.platform != "win32")
    install_torch()
    print("Installing SearchEval and its dependencies", flush=True)
    if not python(*INSTALL, "--quiet", "--editable", ".[dev]"):
        sys.exit("pip could not install the project; its message is above.")
    if sys.dont_write_bytecode:  # or else every process would compile all that it imports, again
        python("-m", "compileall", "-qq", "-j0", ".venv", "searcheval", quiet=True)


def python_ready() -> bool:
    return PYTHON.exists() and python("-m", "pip", "--version", quiet=True)


if __name__ == "__main__":
    main()
