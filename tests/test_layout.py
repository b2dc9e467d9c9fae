"""The folders show the book."""

import json
import re
from collections import Counter
from pathlib import Path

from searcheval.contents.registry import chapters

NOTEBOOKS = sorted(
    p for p in (Path(__file__).parents[1] / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in p.parts
)


def exported(notebook):
    cells = ["".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"]]
    return [cell for cell in cells if re.match(r"# ?\| export", cell)]


def test_helpers_import_no_chapter():
    pages = {chapter.notebook for chapter in chapters().values()}
    modules = [re.search(r"default_exp ([\w.]+)", page.read_text())[1].rpartition(".") for page in pages]
    forms = "|".join(
        rf"searcheval\.{room}\.{name}\b|searcheval\.{room} import .*\b{name}\b" for room, _, name in modules
    )
    assert [p.name for p in NOTEBOOKS if p not in pages and re.search(forms, "\n".join(exported(p)))] == []
    assert re.search(forms, "from searcheval.traversal.patching import patching_study")


def test_no_folder_holds_more_than_twenty_notebooks():
    assert max(Counter(notebook.parent for notebook in NOTEBOOKS).values()) <= 20


def test_links_between_notebooks_lead_somewhere():
    links = [(p, link) for p in NOTEBOOKS for link in re.findall(r"\]\(([\w./]+\.ipynb)", p.read_text())]
    assert links and [(p.name, link) for p, link in links if not (p.parent / link).exists()] == []
