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


def test_an_edit_of_your_own():
    found = example("edits.md", "step_five")
    fifth = [trial.walk.path[5] for trial in found["trials"](found["run"], "long")]
    assert (
        sum(row[0] == move for row, move in zip(found["chosen"], fifth, strict=True)) >= 6
    )  # untreated, it can search
    assert {len(row) for row in found["chosen"]} == {3}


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


def test_links_between_pages_lead_somewhere():
    for page in [*DOCS.glob("*.md"), DOCS.parent / "README.md"]:
        for target, anchor in re.findall(r"\]\(([\w./-]+\.md)(?:#([\w-]+))?\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], page
