"""The guards on the project's shape fail when they should."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def project(tmp_path):
    """A project of one notebook, freshly synced."""
    (tmp_path / "nbs").mkdir()
    (tmp_path / "searcheval").mkdir()
    for name in ("pyproject.toml", "nbs/errors.ipynb", "searcheval/__init__.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    assert tool(tmp_path, "twins").returncode == 0
    return tmp_path


def tool(project, name):
    command = [sys.executable, ROOT / "tools" / f"{name}.py"]
    return subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)


def edit(path, word):
    path.write_text(path.read_text().replace("choose from", word))


@pytest.mark.parametrize("side", ["nbs/errors.ipynb", "twins/errors.py"])
@pytest.mark.slow
def test_an_edit_on_either_side_reaches_the_other_and_the_package(project, side):
    edit(project / side, "pick from")
    assert tool(project, "twins").returncode == 0
    assert all(
        "pick from" in (project / name).read_text()
        for name in ("nbs/errors.ipynb", "twins/errors.py", "searcheval/errors.py")
    )


@pytest.mark.slow
def test_syncing_stops_when_both_sides_have_changed(project):
    edit(project / "nbs/errors.ipynb", "pick from")
    edit(project / "twins/errors.py", "take one of")
    assert "both changed" in tool(project, "twins").stderr
    assert "pick from" in (project / "nbs/errors.ipynb").read_text()
    assert "take one of" in (project / "twins/errors.py").read_text()


@pytest.mark.slow
def test_an_export_that_is_out_of_step_fails(project):
    assert tool(project, "exported").returncode == 0
    edit(project / "searcheval/errors.py", "pick from")
    assert "searcheval/errors.py is out of step" in tool(project, "exported").stderr


def test_an_import_that_points_the_wrong_way_fails(tmp_path):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copytree(
        ROOT / "searcheval", tmp_path / "searcheval", ignore=shutil.ignore_patterns("control", "__pycache__")
    )
    (tmp_path / "searcheval/tasks/wrong.py").write_text("from ..store import settings\n")
    command, path = [Path(sys.executable).with_name("lint-imports"), "--no-cache"], {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | path, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "searcheval.tasks.wrong" in done.stdout
