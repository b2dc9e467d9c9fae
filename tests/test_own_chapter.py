"""The manual's worked example of a chapter, in a copy of the book with nothing else edited."""

import re
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from searcheval.api import diagnose
from searcheval.contents.registry import all_claims, chapters
from searcheval.errors import InputError
from searcheval.model.capture import Read
from searcheval.model.programs import observe
from searcheval.model.run import open_run
from searcheval.store.folder import RunFolder
from searcheval.store.parameters import frozen_settings, resolve
from searcheval.store.settings import load_settings
from searcheval.study.publish.book import lay_out
from searcheval.study.publish.copies import copy_book
from searcheval.study.verify import verify

DOCS = Path(__file__).parents[1] / "docs"
BLOCKS = re.findall(r"```(\w+)\n(.*?)\n```", (DOCS / "chapters.md").read_text(), re.S)


def write_example(path, old="", new=""):
    kinds = {"markdown": new_markdown_cell, "python": new_code_cell}
    cells = [kinds[kind](text.replace(old, new)) for kind, text in BLOCKS if kind in kinds]
    cells[1].metadata["tags"] = ["parameters"]
    kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    copy_book(tmp_path / "mine")
    monkeypatch.chdir(tmp_path / "mine")
    write_example(path := tmp_path / "mine/nbs/first_move.ipynb")
    return path


@pytest.mark.slow
def test_the_manuals_commands_list_forecast_run_render_export_and_sweep_it(notebook, needs_browser, command, tmp_path):
    def printed(line):
        done = command(*shlex.split(line)[1:])
        assert done.exit_code == 0, done.output
        return done.stdout

    listed, dry, ran, _, swept = map(printed, f"{BLOCKS[-1][1]} --no-render --workers 1".splitlines())
    assert re.search(r"first_move +1 claim +first_graphs=18", listed) and re.search(r"first_move +9 ", dry)
    assert re.search(r"first_move.legal +supported .* n=12", ran) and swept.count("supported") == 2
    run = Path(re.search("Results: (.*)", ran)[1])
    page, first = ((run / "book" / name).read_text() for name in ("first_move.html", "index.html"))
    assert "The first move is legal in" in page and page.count('class="plot"') == 1
    assert all(words in first for words in ("Your chapters", "First moves", 'first_move.html#claim-first-move-legal">'))
    assert 'id="claim-first-move-legal"' in page
    assert list(run.rglob("first_move-1.svg")) and list(run.rglob("first_move.by_topology.csv"))
    (sweep,) = (tmp_path / "runs").glob("sweep_*")
    assert "first_move.legal" in (sweep / "findings.csv").read_text()

    with chdir(tmp_path):  # outside the copy
        lay_out(RunFolder(run), tmp_path / "elsewhere")
    assert "first_move.qmd" in (tmp_path / "elsewhere/_quarto.yml").read_text()


@pytest.mark.slow
def test_the_api_and_verify_run_it_and_keep_its_setting_when_the_default_is_edited(notebook):
    report = diagnose("control", "first_move", profile="smoke")
    assert report.claims[["id", "n"]].to_numpy().tolist() == [["first_move.legal", 9]]
    assert report.finding("first_move").startswith("The first move is legal in")
    write_example(notebook, "smoke=9", "smoke=15")
    assert load_settings(profile="smoke").first_graphs == 15
    assert frozen_settings(RunFolder(report.path)).first_graphs == 9
    assert all(check.passed for check in verify(RunFolder(report.path), sample=1))


def test_it_joins_the_runs_there_are_and_another_value_gets_another_folder(notebook):
    usual, other = (resolve("control", settings=given) for given in (None, "first_graphs=5"))
    usual[1].open(usual[0].recorded(), {"identity": "some"})
    with pytest.raises(InputError, match="first_graphs = 18, not 5"):
        usual[1].check_settings(other[0].recorded())
    notebook.unlink()
    assert resolve("control")[1].path == usual[1].path != other[1].path


@pytest.mark.slow
def test_a_precondition_of_ones_own_holds_the_verdict_back(notebook):
    write_example(notebook, '"above", "a guess")', '"above", "a guess", needs=("it is awake",))')
    claim = diagnose("control", "first_move", profile="smoke").claims.iloc[0]
    assert claim.verdict == "not measurable" and "not shown that it is awake" in claim.reason


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('Claim("first_move.legal"', 'Claim("rsa.text"', "claim rsa.text is declared twice.*rsa.ipynb.*first_move"),
        ('Setting("first_graphs"', 'Setting("votes"', "setting votes is declared twice"),
        ('Setting("first_graphs"', 'Setting("seed"', "seed, which all chapters share"),
        ('"above"', '"over"', "first_move.ipynb: unknown test.*above, below"),
        ('"above"', '"within"', "against a range"),
        ("quick=18", "quick=MANY", "first_move.ipynb: name 'MANY'.*define it in the cell with CHAPTER"),
        ("CHAPTER = Chapter(", "CHAPTER = Chapter((", "first_move.ipynb: "),
        ('"first_move",', '"../up",', "one word"),
        ('"first_move",', '"rsa",', "chapter rsa is declared twice"),
        ('"above", "a guess"', '"within", (2, 1)', "range is written"),
        ("40, quick=18, smoke=9", "None", "first_move.ipynb: first_graphs must be a number"),
        ("40, quick=18, smoke=9", "1, choices=(1, 2)", "only text has"),
        ("[first_move_cost]", "first_move_cost", "`cost` must be a list"),
        ("cost=[first_move_cost]", 'draws_on=["behavior"]', "draws_on.*first_move.ipynb.*behavior"),
    ],
)
@pytest.mark.slow
def test_a_faulty_declaration_is_named(notebook, old, new, message):
    write_example(notebook, old, new)
    with pytest.raises(InputError, match=message):
        load_settings()


def test_a_default_of_zero_and_a_magic_are_let_pass(notebook):
    write_example(notebook, "40, quick=18, smoke=9", "0")
    notebook.write_text(notebook.read_text().replace('"import pandas', '"%load_ext autoreload\\n", "import pandas'))
    assert "%load_ext" in notebook.read_text() and load_settings().first_graphs == 0


def test_a_notebook_with_no_parameters_tag_is_refused(notebook, command):
    notebook.write_text(notebook.read_text().replace('"parameters"', '"other"'))
    with pytest.raises(InputError, match="no cell with the tag `parameters`"):
        command("run", "--model", "control", "--chapters", "first_move")


@pytest.mark.slow
def test_new_tables_drop_the_old_pages_and_an_edited_default_keeps_the_old_tables(notebook):
    run = diagnose("control", "first_move", profile="smoke").path
    (run / "notebooks").mkdir()
    pages = [run / "notebooks" / f"{name}.ipynb" for name in ("first_move", "index", "other")]
    for page in pages:
        page.touch()
    diagnose("control", "first_move", profile="smoke")
    assert all(page.exists() for page in pages)
    write_example(notebook, "smoke=9", "smoke=10")
    RunFolder(run).check_settings(load_settings(model="control", profile="smoke", first_graphs=9).recorded())
    with pytest.warns(UserWarning, match="earlier tables"):
        assert diagnose("control", "first_move", profile="smoke").claims.n[0] == 10
    assert [page.exists() for page in pages] == [False, False, True]
    assert RunFolder(*run.glob("superseded/*")).table("first_move", "claims").n[0] == 9


def test_an_index_is_kept_and_what_is_no_table_is_named():
    run, rows = open_run("control"), pd.DataFrame({"kind": ["a", "a", "b"], "x": [1, 3, 5]})
    kept = run.study("mine", lambda _: {"means": rows.groupby("kind").mean(), "told": rows.describe(), "cut": rows[1:]})
    assert kept["means"].to_numpy().tolist() == [["a", 2], ["b", 5]] and "mean" in set(kept["told"]["index"])
    assert list(kept["cut"]) == ["kind", "x"]
    with pytest.raises(InputError, match="'x' is a Series"):
        run.study("mine", lambda _: {"x": rows.x})


def test_a_measure_of_the_wrong_shape_is_named():
    def a_number(model, ids):
        return float((yield from observe(Read([ids], states=lambda states: states.sum(-1)))).states.sum())

    for measure, words in ((lambda model, ids: {}, "yield from"), (a_number, "dictionary, not a float")):
        with pytest.raises(InputError, match=words):
            open_run("control").measure(measure, [(1, 2)])


def test_a_cell_that_is_not_exported_is_named(notebook):
    write_example(notebook, "#| export\ndef first_move_study", "def first_move_study")
    with pytest.raises(InputError, match="first_move_study.*export"):
        diagnose("control", "first_move", profile="smoke")


def test_copies_of_a_notebook_give_way_to_it_and_a_deleted_chapter_keeps_its_claims(notebook):
    write_example(notebook.with_name("first_move-Copy1.ipynb"), "quick=18", "quick=3")
    (notebook.parent / "traversal/regimes.ipynb").unlink()
    assert (load_settings().first_graphs, load_settings().votes) == (18, 3)
    assert chapters()["first_move"].notebook == notebook
    assert "regimes" not in chapters() and "regimes.prefix" in all_claims()


@pytest.mark.slow
def test_with_no_cost_the_dry_run_says_so(notebook, command):
    write_example(notebook, "cost=[first_move_cost],", "")
    printed = command("run", "--model", "control", "--chapters", "first_move,behaviour", "--dry-run").stdout
    assert re.search("first_move +unknown", printed) and "leave out first_move" in printed


def test_a_copy_made_by_an_earlier_release_is_told_how_to_upgrade(notebook, command):
    for path in notebook.parent.rglob("*.ipynb"):
        path.write_text(path.read_text().replace("CHAPTER", "chapter"))
    with pytest.raises(InputError, match="searcheval init"):
        command("run", "--dry-run")


@pytest.mark.slow
def test_listing_chapters_imports_no_torch():
    code = "import sys, searcheval.store.settings as s; s.load_settings(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_manual_has_every_chapter_and_its_settings():
    text = (DOCS / "settings.md").read_text()
    names = [name for one in chapters().values() for name in (one.name, *(s.name for s in one.settings))]
    assert [name for name in names if f"`{name}`" not in text] == []
