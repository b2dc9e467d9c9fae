"""SearchEval installed outside the checkout. It borrows this environment's dependencies, so nothing is downloaded."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet")
ALONE = ("--no-deps", "--no-build-isolation", "--no-index")
_SOURCES = (
    "searcheval nbs docs reference settings.ini _quarto.yml book.scss dark.scss pyproject.toml README.md LICENSE "
    ".gitignore"
)


def succeed(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def wheel(folder):
    succeed(*PIP, "wheel", *ALONE, "--wheel-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


def git_url(folder):
    """A repository of the working tree, since the tests may run on changes that are not committed."""
    folder.mkdir()
    for name in _SOURCES.split():
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test"]):
        succeed("git", *words, cwd=folder)
    return f"git+{folder.as_uri()}"


class Installed:
    """An environment with SearchEval from `source`, and no Quarto unless it is asked for."""

    def __init__(self, source, folder):
        self.folder, self.work = folder, folder / "work"
        venv.create(folder, symlinks=True)
        # A path in a .pth file is not searched for others, so the editable checkout stays out of sight.
        (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        succeed(
            *PIP, "--python", folder / "bin/python", "install", *ALONE, "--no-compile", "--ignore-installed", source
        )
        self.work.mkdir()

    def __call__(self, *words, cwd=None, quarto=True):
        """Run a command with no model at hand, and no hub to ask."""
        env = {name: value for name, value in os.environ.items() if not name.startswith(("SEARCHEVAL", "PYTHONPATH"))}
        env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(self.folder / "no-models"), "HF_HUB_CACHE": str(self.folder)}
        link, ours = self.folder / "quarto", Path(sys.prefix) / "quarto"
        link.unlink(missing_ok=True)
        if quarto and ours.exists():
            link.symlink_to(ours)
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]]) if quarto else str(self.work)
        return succeed(self.folder / "bin/searcheval", *words, cwd=cwd or self.work, env=env)
