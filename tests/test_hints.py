"""What the chapters advise under "To go further" exists, and is accepted."""

import re
import shlex

import nbformat
import pytest
from typer.main import get_command

from searcheval.contents.registry import book_root, chapters
from searcheval.store.settings import load_settings, parse_assignments
from searcheval.study.chapters import select_chapters
from searcheval.study.cli.app import app
from searcheval.study.collection import reference_folder

SOURCE = "\n".join(path.read_text() for path in (book_root() / "searcheval").rglob("*.py"))
COMMANDS = get_command(app).commands


def hints(chapter):
    cells = nbformat.read(chapter.notebook, as_version=4).cells
    return re.findall("`([^`]+)`", "".join(cell.source.partition("To go further")[2] for cell in cells))


def check_command(words):
    name, rest = (words[1], words[2:]) if words[0] == "searcheval" else ("run", words)
    given = COMMANDS[name].make_context(name, rest).params
    assert given.get("profile") != "paper"  # the reader's run may have used it
    load_settings(**parse_assignments([one for one in given.get("set") or () if not one.endswith(".txt")]))
    select_chapters(given.get("chapters"))
    if (model := given.get("model")) and isinstance(model, str):
        assert "/" in load_settings(model=model).model or (book_root() / "searcheval/model" / model).is_dir()


def check(hint):
    if hint.startswith("tables/"):
        assert list(reference_folder().glob(f"*/{hint}"))
    elif hint.startswith("nbs/"):
        assert (book_root() / hint).is_file()
    elif hint.startswith("searcheval."):
        assert (book_root() / f"{hint.replace('.', '/')}.py").is_file()
    elif hint.startswith(("searcheval ", "--")) and " " in hint:
        check_command(shlex.split(hint))
    elif name := re.match(r"[A-Za-z_]\w*(?=\(|$)", hint):
        assert re.search(rf'(?m)^(def |class )?{name[0]}\b|"{name[0]}":', SOURCE)


@pytest.mark.parametrize("name", chapters())
def test_a_chapters_hints_hold(name):
    for hint in hints(chapters()[name]):
        check(hint)


@pytest.mark.parametrize("name", chapters())
def test_no_chapter_advises_the_profile_that_its_run_may_have_used(name):
    assert "--profile paper" not in chapters()[name].notebook.read_text()


@pytest.mark.parametrize(
    "hint",
    [
        "tables/drift.nothing.parquet",
        "--set grafs=3",
        "--profile paper",
        "searcheval run --chapter rsa",
        "no_such_name",
    ],
)
def test_a_wrong_hint_is_caught(hint):
    with pytest.raises(Exception):  # noqa: B017
        check(hint)
