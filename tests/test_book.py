"""The rendered book, opened from file:// in Chromium."""

import os
import re
import shutil
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from playwright.sync_api import sync_playwright

from searcheval.store.folder import RunFolder
from searcheval.study.book import render
from searcheval.study.chapters import chapter_pages
from searcheval.study.quarto import find_quarto
from searcheval.views.prose import literal, quote, say

AWKWARD = "<script>window.ran = 1</script>\n:::\n```\n{{< meta title >}} *a* $x$ @fig-1 ` &amp; -- it's"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def awkward_cell():
    InteractiveShell.instance()
    with capture_output() as shown:
        quote(AWKWARD, "An answer")
        say(f"A label: {literal(AWKWARD)}")
    InteractiveShell.clear_instance()
    return nbformat.v4.new_code_cell(
        "pass", outputs=[nbformat.v4.new_output("display_data", o.data) for o in shown.outputs]
    )


@pytest.fixture(scope="module")
def book(finished_run, tmp_path_factory):
    if not (CHROMIUM and find_quarto()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this needs Chromium on PATH, and Quarto")
    folder = shutil.copytree(finished_run[0], tmp_path_factory.mktemp("book") / "run")
    path = folder / "notebooks/traversal/behaviour.ipynb"
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(awkward_cell())
    nbformat.write(notebook, path)
    return render(RunFolder(folder)).parent


@pytest.fixture(scope="module")
def browser(book):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser):
    context = browser.new_context(offline=True)
    yield context.new_page()
    context.close()


@pytest.mark.parametrize("name", ["index", *chapter_pages().values()])
def test_a_page_draws_with_no_error_and_no_network(book, page, name):
    faults, path = [], book / f"{name}.html"
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request.url)
    )
    page.goto(path.as_uri())
    page.wait_for_function("[...document.querySelectorAll('.plot')].every(plot => plot.querySelector('.main-svg'))")
    assert faults == []
    assert name == "index" or page.locator(".plot").count() > 0
    assert page.locator(".sidebar-navigation a.sidebar-link").count() > len(chapter_pages())  # a book, not a website
    assert not re.search(
        r"\bnan\b|:::|#\||# Parameters",
        page.inner_text("main").replace(AWKWARD, "").replace(" ".join(AWKWARD.split()), ""),
        re.I,
    )
    assert "# Parameters" not in page.content() and "default_exp" not in page.content()
    links = page.eval_on_selector_all("a[href]", "links => links.map(link => link.href)")
    assert [url for url in links if url.startswith("file:") and not (book / unquote(urlsplit(url).path)).exists()] == []
    assert path.stat().st_size < 3e6


def test_model_text_stays_text(book, page):
    page.goto((book / "traversal/behaviour.html").as_uri())
    assert page.evaluate("window.ran") is None
    assert page.locator(".quoted pre").last.text_content() == AWKWARD
    assert page.get_by_text("A label:").text_content() == "A label: " + " ".join(AWKWARD.split())
