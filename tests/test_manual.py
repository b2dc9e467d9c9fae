"""The manual's examples run as they are printed."""

import re
from pathlib import Path

import pytest

from searcheval.api import compare, diagnose, load_model, reports
from searcheval.errors import InputError

DOCS = Path(__file__).parents[1] / "docs"


def example(page, word):
    (code,) = [code for code in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S) if word in code]
    found = {"__name__": "__main__"}
    exec(code, found)
    return found


def test_a_hypothesis_of_your_own():
    found = example("edits.md", "hidden_names")
    walk, effect = found["tried"][0].walk, found["effect"]
    ids = [walk.prompt.tokens.ids[at] for at in found["tokens_of"](walk.path[2:4], walk.prompt)]
    hidden = found["run"].model.tokenizer.hf.decode(ids)
    assert set(re.findall(r"[A-Z][a-z]+ [A-Z0-9]+", hidden)) == set(walk.path[2:4]), hidden
    assert effect.n == 20 and effect.high < -0.5 and abs(effect.null) < 0.2 and len(found["figure"].data[0].x) == 2


@pytest.mark.slow
def test_a_false_neighbour():
    found = example("edits.md", "map_editor")["found"].set_index("condition")
    assert list(found["names"]) == [0, 1, 0] and found["frontier"]["untreated"] == found["neighbours"]["untreated"]


@pytest.mark.slow
def test_the_api():
    found = example("api.md", "diagnose(")
    assert found["report"].summary.startswith("The walk.") and "behaviour.prefix" in set(found["claims"].id)
    assert set(found["traces"]["mode"]) == {"free", "guided"}
    assert len(example("api.md", "reports(")["verdicts"]) == 74


@pytest.mark.slow
def test_the_api_takes_short_names_and_names_what_is_wrong():
    assert load_model("gpt2").name == "openai-community/gpt2"
    with pytest.raises(InputError, match="topolgy.*topology"):
        diagnose("control", topolgy="line")
    with pytest.raises(InputError, match="is one run"):
        compare(reports()["control"].path)


def test_the_book_and_the_readme_list_every_page():
    for listing in (DOCS.parent / "_quarto.yml", DOCS.parent / "README.md"):
        assert [page.name for page in DOCS.glob("*.md") if f"docs/{page.name}" not in listing.read_text()] == []


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose, re.M)]


def test_links_between_pages_lead_somewhere():
    for page in [*DOCS.glob("*.md"), DOCS.parent / "README.md", DOCS.parent / "CHANGELOG.md"]:
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists() and (not anchor or anchor in anchors(linked)), (page.name, target, anchor)


def test_the_notebooks_and_the_manual_name_each_other_rightly():
    for notebook in (DOCS.parent / "nbs").rglob("*.ipynb"):
        for name, anchor in re.findall(r"\bdocs/(\w+)\.(?:md|html)(?:#([\w-]+))?", notebook.read_text()):
            page = DOCS / f"{name}.md"
            if name != "functions":  # made with the book
                assert page.exists() and (not anchor or anchor in anchors(page)), (notebook.name, name, anchor)
    for page in DOCS.glob("*.md"):
        for path in re.findall(r"`((?:nbs|tools|tests|reference)/[\w./-]*[a-z/])`", page.read_text()):
            assert (DOCS.parent / path).exists() or path == "nbs/first_move.ipynb", (page.name, path)
