"""The book, opened from file:// in Chromium. The reference study's is rendered by an installed wheel, with no model."""

import json
import re
from base64 import b64decode
from html import unescape
from io import StringIO
from pathlib import Path
from queue import Queue
from urllib.parse import unquote, urlsplit
from urllib.request import ProxyHandler, build_opener

import nbformat
import pandas as pd
import pytest
import yaml
from conftest import CHROMIUM, QUIET
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from playwright.sync_api import sync_playwright

from searcheval.contents.registry import all_claims, book_root, chapters
from searcheval.model.run import open_run
from searcheval.store.folder import RunFolder
from searcheval.study.chapters import executed_notebook
from searcheval.study.collection import find_runs
from searcheval.study.findings import ACROSS
from searcheval.study.publish.book import _is_ours, render_any, serve
from searcheval.study.publish.evidence import anchor
from searcheval.study.publish.export import _for_a_column
from searcheval.study.publish.pages import to_page
from searcheval.study.subjects import book_pages
from searcheval.traversal.reports.viewer_data import look_tables
from searcheval.traversal.trials import Attempt, attempts, trials
from searcheval.views.prose import literal, quote, say, show_table
from searcheval.views.viewer import show_viewer

AWKWARD = "<script>window.ran = 1</script>\n:::\n```\n{{< meta title >}} *a* $x$ @fig-1 ` &amp; -- it's"
PAGES = [chapter.page for chapter in chapters().values()]
OTHERS = ["traversal/autopsy--1-tuned-walker", "traversal/drift--2-control", "dags/beyond--3-control-prover"]
MANUAL = [name[:-3] for name in yaml.safe_load((book_root() / "_quarto.yml").read_text())["book"]["appendices"]]
MANUAL.append("docs/functions")
DRAWN = "[...document.querySelectorAll('.plot')].every(plot => plot.querySelector('.main-svg'))"
OPENING = ".finding + .plot, .finding + .budget, .finding + style + .trace-viewer"
MEASURED = "verdict != 'not measurable'"
STRAY = re.compile(r"\bnan\b|<NA>|:::|#\||# Parameters|\*\*", re.I)


@pytest.fixture(scope="module")
def book(from_wheel, needs_browser):
    from_wheel("book")
    return from_wheel.work / "runs/reference/book"


@pytest.fixture(scope="module")
def browser(book):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser):
    """A page that fails its test on any error, or any request that would leave the machine."""
    context, faults = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda asked: asked.url.startswith(("file:", "data:", "blob:")) or faults.append(asked.url))
    yield page
    context.close()
    assert faults == []


def is_broken(url):
    parts = urlsplit(url)
    path = Path(unquote(parts.path))
    return not path.exists() or (parts.fragment and f'id="{unquote(parts.fragment)}"' not in path.read_text())


@pytest.mark.parametrize("name", ["index", "study/compare", *PAGES, *OTHERS, *MANUAL])
def test_a_page_draws_on_a_phone_with_no_error_and_no_network(book, page, name):
    path = book / f"{name}.html"
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(path.as_uri())
    page.wait_for_function(DRAWN)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    if name not in MANUAL:
        assert name == "index" or page.locator(".plot, .trace-viewer svg").count() > 0
        assert page.locator(".finding").count() == 1
        assert page.locator(OPENING).count() == 1 or "can measure none" in page.inner_text(".finding + p")
        page.evaluate("document.querySelectorAll('.quoted, .trace-viewer, pre.python').forEach(e => e.remove())")
        assert not STRAY.search(page.inner_text("main"))
        assert "# Parameters" not in page.content() and "default_exp" not in page.content()
    assert page.locator(".sidebar-navigation a.sidebar-link").count() > len(PAGES)  # a book, not a website
    links = set(page.eval_on_selector_all("a[href]", "links => links.map(link => link.href)"))
    assert [url for url in links if url.startswith("file:") and is_broken(url)] == []
    assert path.stat().st_size < 3e6


def test_the_first_page_has_every_claim_and_says_whose_they_are(book, page):
    page.goto((book / "index.html").as_uri())
    assert page.locator("table.by-model tbody tr").count() == len(all_claims()) == 74
    assert all(words in page.inner_text("main") for words in ("not a replication", "--model phi-3-mini", *all_claims()))
    assert [path.name for path in book.rglob("*") if path.stat().st_size > 3e6] == ["figures.js"]
    assert _is_ours(book)  # so that it can be rendered again


def test_the_first_screen_has_the_question_and_a_trace_going_wrong(book, page):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto((book / "index.html").as_uri())
    assert all(words in page.inner_text(".finding") for words in ("does it lack the map", "the main cause"))
    drawing = page.locator(".trace-viewer svg").first.bounding_box()
    assert drawing["height"] > 200 and drawing["y"] + drawing["height"] <= 800
    assert page.locator(".status.wrong").count() == 1 and page.locator(".marked").count() > 0


def test_every_verdict_leads_to_the_same_verdict_for_the_same_model(book, page):
    page.goto((book / "index.html").as_uri())
    marks = page.eval_on_selector_all("table.by-model a", "marks => marks.map(mark => [mark.href, mark.title])")
    members = find_runs()
    kept = {(m.subject, row.id, row.verdict) for m in members for row in m.folder.claims().itertuples()}
    claims, seen = {anchor(claim): claim for claim in all_claims()}, set()
    for url, title in marks:
        subject, verdict = re.match(r"(.*): ([a-z]+);", title).groups()
        path, place = urlsplit(url).path, urlsplit(url).fragment
        html = unescape(Path(unquote(path)).read_text())
        assert re.search(f'id="{place}"[^>]*>\\s*<strong class="verdict {verdict}"', html), url
        if subject != ACROSS:
            assert (subject, claims[place], verdict) in kept and re.search(f"<strong>{subject}(, \\w+)?</strong>", html)
            assert re.search(f'id="{place}".*?<small>\\({subject}', html, re.S)
            seen.add((subject, claims[place]))
    assert seen == {(m.subject, claim) for m in members for claim in m.folder.claims().query(MEASURED).id}


def test_a_claim_has_a_pretrained_models_verdict_or_says_what_it_would_take(book, page):
    page.goto((book / "index.html").as_uri())
    pretrained = {member.subject for member in find_runs() if member.pretrained} | {ACROSS}
    rows = page.eval_on_selector_all(
        "table.by-model tbody tr",
        "rows => rows.map(r => [r.innerText, [...r.querySelectorAll('a')].map(a => a.title)])",
    )
    for text, titles in rows:
        assert ("it would take a" in text) != any(title.partition(":")[0] in pretrained for title in titles), text


def figures(path):
    return [json.loads(unescape(text)) for text in re.findall(r'data-figure="([^"]*)"', path.read_text())]


def test_the_first_page_shows_no_code_and_leaves_out_no_model_in_silence(book, page):
    page.goto((book / "index.html").as_uri())
    assert page.locator("details.source").count() == 0
    captions = page.locator(".caption-text:has(strong)").all_inner_texts()
    for figure, caption in zip(figures(book / "index.html"), captions, strict=True):
        named = " ".join([*figure["layout"]["yaxis"]["ticktext"], caption])
        assert {m.subject for m in find_runs() if m.pretrained} <= set(re.findall(r"[\w.-]*\w", named)), caption


def test_a_model_has_one_colour_and_no_figure_is_empty(book):
    subjects, colours = {member.subject for member in find_runs()}, set()
    for path in book.rglob("*.html"):
        assert "<!--bulk" not in path.read_text()
        for figure in figures(path):
            assert any(trace.get("x") for trace in figure["data"]), path
            lines = [trace for trace in figure["data"] if trace.get("name") in subjects and "line" in trace]
            colours |= {(trace["name"], trace["line"]["color"]) for trace in lines}
    assert len(colours) == len(dict(colours)) == len(set(dict(colours).values())) > 3


def test_the_classes_of_attention_lie_apart_and_keep_their_colours(book):
    drawn = [figure for figure in figures(book / "traversal/attention.html") if "visited" in str(figure["data"])]
    traces = [trace for figure in drawn for trace in figure["data"] if trace.get("name") == "visited"]
    assert len(traces) > 2 and len({trace.get("line", trace["marker"])["color"] for trace in traces}) == 1
    assert drawn[1]["layout"]["yaxis"]["type"] == "log"


def test_a_caption_on_drift_names_only_the_curves_that_are_drawn(book):
    for path in book.glob("traversal/drift*.html"):
        drawn = {trace.get("name") for figure in figures(path) for trace in figure["data"]}
        both = {"before the first error", "traces with no error"} <= drawn
        assert ("There is no curve for “t" in path.read_text() or "no curve for “b" in path.read_text()) != both


def test_two_intervals_of_one_share_are_explained(book):
    pages = [unescape(path.read_text()) for path in book.glob("traversal/behaviour*.html")]
    told = [("could have ended either way" in html, "wider than these.</em>" in html) for html in pages]
    assert set(told) == {(True, True), (False, False)}


def test_folded_code_is_whole_and_stays_out_of_search(book, page):
    page.goto((book / "traversal/drift.html").as_uri())
    cells = nbformat.read(chapters()["drift"].notebook, as_version=4).cells
    (source,) = [cell.source.partition("\n")[2] for cell in cells if "def drift_finding" in cell.source]
    assert source in "".join(page.locator("details.source pre").all_text_contents())
    assert "drift_finding" not in (book / "site_libs/search-index.js").read_text()


def test_every_page_of_another_model_is_whole(book):
    paths = list(book.glob("*/*--*.html"))
    assert len(paths) == sum("--" in page.name for page in book_pages(find_runs())) > 0
    for path in paths:
        main = re.sub(r"(?s)<script>.*?</script>", "", path.read_text().partition("<main")[2].partition("</main>")[0])
        for tag in ("div", "p", "table", "tr", "a", "details", "span"):
            assert len(re.findall(f"<{tag}[ >]", main)) == main.count(f"</{tag}>"), (path.name, tag)
        for link in re.findall(r'href="data:[^,]*,([^"]*)"', main):
            b64decode(link, validate=True).decode()


def test_the_reader_can_switch_models(book, page):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto((book / "traversal/drift.html").as_uri())
    first = page.inner_text(".finding")
    page.locator(".models a", has_text="control").click()
    page.wait_for_url("**/drift--*")
    assert page.inner_text("h1.title").endswith("(control)") and page.inner_text(".finding") != first
    assert page.locator("#TOC li").all_inner_texts() == page.locator("main h2").all_inner_texts()
    page.locator(".models a").first.click()
    page.wait_for_url("**/drift.html")


def test_search_works_from_a_folder(book, page):
    page.goto((book / "traversal/drift.html").as_uri())
    page.locator("#quarto-search input").fill("placebo")
    page.locator(".search-result-link[href*=autopsy]").first.wait_for()


def test_the_dark_theme_and_the_menu_of_a_phone(book, page):
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((book / "index.html").as_uri())
    page.wait_for_function("getComputedStyle(document.body).backgroundColor == 'rgb(22, 25, 29)'")
    grounds = page.eval_on_selector_all(
        "div.sourceCode, p code", "all => all.map(one => getComputedStyle(one).backgroundColor)"
    )
    assert grounds and all(int(level) < 80 for ground in grounds for level in re.findall(r"\d+", ground)[:3])
    page.locator(".quarto-btn-toggle").click()
    page.locator("#quarto-sidebar.show").wait_for()
    assert page.locator("#quarto-sidebar").bounding_box()["width"] <= 390


CUT_OFF = """texts => texts.filter(text => {
    const own = text.getBoundingClientRect(), plot = text.closest('.plot').getBoundingClientRect();
    return own.left < plot.left - 1 || own.right > plot.right + 1;
}).map(text => text.textContent)"""


@pytest.mark.parametrize(
    "name", ["index", "study/compare", "traversal/viewer", "dags/reconstruction", "dags/depth_span"]
)
def test_a_figure_fits_a_phone(book, page, name):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((book / f"{name}.html").as_uri())
    page.wait_for_function(DRAWN)
    assert page.eval_on_selector_all(".plot .xtitle, .plot .ytick text", CUT_OFF) == []


SPILT = """async figure => {
    const holder = document.body.appendChild(document.createElement('div'));
    const url = await Plotly.toImage(figure, {format: 'svg', width: 420, height: figure.layout.height});
    holder.innerHTML = decodeURIComponent(url.slice(url.indexOf(',') + 1));
    const frame = holder.firstChild.getBoundingClientRect();
    return [...holder.querySelectorAll('text')].filter(text => {
        const own = text.getBoundingClientRect();
        return own.width && (own.bottom > frame.bottom + 1 || own.right > frame.right + 1 || own.left < frame.left - 1);
    }).map(text => text.textContent);
}"""


@pytest.mark.parametrize("name", ["index", "traversal/autopsy", "traversal/rsa", "dags/probes"])
def test_a_figure_for_a_paper_keeps_all_its_text(book, page, name):
    page.goto((book / f"{name}.html").as_uri())
    page.wait_for_function(DRAWN)
    spilt = [page.evaluate(SPILT, _for_a_column(figure)) for figure in figures(book / f"{name}.html")]
    assert spilt and not any(spilt), spilt


def test_the_viewer_follows_the_keys_and_the_controls(book, page):
    page.goto((book / "traversal/viewer.html").as_uri())
    viewer = page.locator(".trace-viewer")
    viewer.locator("select").select_option(index=viewer.locator("option").count() - 1)  # a replay, with eight steps
    viewer.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    assert "Step 3 of 8" in viewer.locator(".status").inner_text()
    assert [viewer.locator(f"[data-role={role}]").count() for role in ("current", "visited")] == [1, 2]
    panels = viewer.locator("figure")
    before = [panel.inner_html() for panel in panels.all()]
    page.keyboard.press("ArrowDown")
    assert [panel.inner_html() != was for panel, was in zip(panels.all(), before, strict=True)] == [0, 1, 1, 1]
    page.keyboard.press("N")
    page.keyboard.press("e")
    assert viewer.locator(".status.wrong").count() == viewer.locator(".first-error").count() == 1


def saved(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path().read_bytes()


def test_figures_and_tables_can_be_saved(book, page):
    page.goto((book / "study/compare.html").as_uri())
    assert saved(page, page.get_by_role("button", name="SVG").first).startswith(b"<svg")
    assert saved(page, page.get_by_role("button", name="PNG").first).startswith(b"\x89PNG")
    claims = pd.read_csv(StringIO(saved(page, page.get_by_role("link", name="CSV").last).decode()))
    assert claims.id.tolist() == ["dag.scale", "dag.recipe", "dag.families"]
    assert rb"\toprule" in saved(page, page.get_by_role("link", name="LaTeX").first)


def page_of(show, path):
    """The address of a book whose one page has what `show` displays."""
    InteractiveShell.instance()
    with capture_output() as shown:
        show()
    InteractiveShell.clear_instance()
    cell = nbformat.v4.new_code_cell("pass")
    cell.outputs = [nbformat.v4.new_output("display_data", output.data) for output in shown.outputs]
    folder = RunFolder(path)
    folder.open({}, {"identity": ""})
    executed_notebook(folder, "index").parent.mkdir()
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("# Awkward"), cell])
    nbformat.write(notebook, executed_notebook(folder, "index"))
    return render_any(folder.path).as_uri()


def awkward():
    run = open_run("control", profile="smoke")
    (replay,) = attempts(run, "replay", trials(run, "long", 1))
    tables = look_tables(run, {AWKWARD: replay})
    tables["trials"]["pieces"][0][-1] = AWKWARD
    quote(AWKWARD, "An answer")
    say(f"A label: {literal(AWKWARD)}")
    show_table(pd.DataFrame({"label": [AWKWARD]}), "A table.")
    show_viewer(tables)


def standing_still():
    run = open_run("control", profile="smoke")
    (trial,) = trials(run, "long", 1)
    prompt, start = trial.walk.prompt.tokens, trial.walk.path[0]
    tokens = run.model.tokenizer.extend(prompt, f"Step 1\nCurrent: {start}\nVisited: none\nNext: {start}\n\n")
    show_viewer(look_tables(run, {"one": Attempt(trial, "free", tokens, len(prompt.text))}))


def test_a_move_from_a_node_to_itself_is_drawn(page, tmp_path):
    page.goto(page_of(standing_still, tmp_path / "run"))
    page.locator("input[name=step]").press("End")
    drawn = page.locator(".trace-viewer .move").bounding_box()
    assert min(drawn["width"], drawn["height"]) > 10


def test_the_book_is_served_to_the_browser_that_it_opens(tmp_path, monkeypatch):
    (tmp_path / "index.html").write_text("the first page")
    read, opener = Queue(), build_opener(ProxyHandler({}))
    monkeypatch.setattr("webbrowser.open", lambda at: read.put((urlsplit(at).hostname, opener.open(at).read())))
    monkeypatch.setattr("socketserver.BaseServer.serve_forever", lambda server: server.handle_request())
    serve(tmp_path)
    assert read.get(timeout=30) == ("127.0.0.1", b"the first page")


def test_model_text_stays_text(page, tmp_path):
    page.goto(page_of(awkward, tmp_path / "run"))
    page.locator("input[name=step]").press("End")
    assert page.evaluate("window.ran") is None
    for shown in (".quoted pre", "tbody td", "option", ".trace-viewer .text span"):
        assert page.locator(shown).last.text_content() == AWKWARD
    assert page.get_by_text("A label:").text_content() == "A label: " + " ".join(AWKWARD.split())


@pytest.mark.parametrize("name", ["index", *PAGES])
def test_a_run_with_little_to_measure_has_clean_pages(finished_run, name):
    text = to_page(nbformat.read(executed_notebook(RunFolder(finished_run[0]), name), as_version=4))
    said = re.sub(r'(?s)<code class="sourceCode">.*?</code>|<script>.*?</script>|(data-\w+|href)="[^"]*"', "", text)
    assert "::: finding" in said and not re.search(r"\bnan\b|<NA>|# Parameters|default_exp", said, re.I)
