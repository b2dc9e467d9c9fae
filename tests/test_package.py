"""The package away from the checkout, from a wheel and from a git URL."""

import shutil
from pathlib import Path

import pytest
import yaml
from installing import ROOT, Installed, git_url

from searcheval import __version__
from searcheval.errors import InputError
from searcheval.study.publish.copies import copy_book

SMALL = ["--model", "control", "--profile", "smoke", "--topology", "line", "--chapters", "control"]
EDIT = ("one that can search", "as a user renamed it")


@pytest.fixture
def from_git(tmp_path):
    if not shutil.which("git"):
        pytest.skip("this needs git")
    return Installed(git_url(tmp_path / "repository"), tmp_path / "env")


def printed_book(done):
    return Path(done.stdout.rpartition("Book: file://")[2].strip())


def test_from_a_wheel_a_run_finishes_without_quarto_and_is_rendered_later(from_wheel, needs_browser, tmp_path):
    done = from_wheel("run", *SMALL[:-1], "behaviour", cwd=tmp_path, quarto=False)
    assert "behaviour.prefix" in done.stdout and "install-quarto" in done.stderr and "searcheval book" in done.stderr
    first = printed_book(from_wheel("book", cwd=tmp_path))
    assert first.is_relative_to(tmp_path / "runs") and "behaviour.prefix" in first.read_text()
    from_wheel("init", tmp_path / "copy")
    assert (tmp_path / "copy/nbs/views/viewer.js").exists()


def test_from_a_git_url_an_edited_copy_is_what_runs(from_git, needs_browser):
    from_git("init", "mine")
    copy = from_git.work / "mine"
    notebook = copy / "nbs/model/control.ipynb"
    notebook.write_text(notebook.read_text().replace(*EDIT))
    from_git("run", *SMALL, "--no-render", cwd=copy)
    first = printed_book(from_git("book", cwd=copy))
    assert first.is_relative_to(copy / "runs") and EDIT[1] in (first.parent / "model/control.html").read_text()
    assert list(from_git.folder.glob("lib/*/site-packages/searcheval/book/reference/claims.csv"))


def test_init_overwrites_nothing(tmp_path):
    assert copy_book(tmp_path) == copy_book(tmp_path) > 100
    (tmp_path / "settings.ini").write_text("mine")
    (tmp_path / "nbs/index.ipynb").unlink()
    with pytest.raises(InputError, match="settings.ini is already there"):
        copy_book(tmp_path)
    assert (tmp_path / "settings.ini").read_text() == "mine" and not (tmp_path / "nbs/index.ipynb").exists()


def test_the_citation_is_of_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == __version__
