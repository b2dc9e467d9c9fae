"""Names in a drawing of a graph can be read, as Chromium lays them out."""

from itertools import combinations

import networkx as nx
import pandas as pd
import pytest
from conftest import CHROMIUM, QUIET
from playwright.sync_api import sync_playwright

from searcheval.views.figures import draw_graph

pytestmark = pytest.mark.slow
TOWNS = ["Interlaken", "La Chaux-de-Fonds", "Neuchâtel", "Yverdon-les-Bains", "Lausanne", "Martigny", "Sion", "Brig"]
GRAPHS = {
    "families": nx.florentine_families_graph(),
    "line": nx.path_graph(TOWNS),
    "ring": nx.relabel_nodes(nx.wheel_graph(len(TOWNS)), dict(enumerate(TOWNS))),
}
BOXES = "css => [...document.querySelectorAll(css)].map(one => [one.textContent, one.getBoundingClientRect()])"


def touch(a, b, slack=2):
    across = min(a["right"], b["right"]) - max(a["left"], b["left"])
    return across > slack and min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) > slack


def test_names_are_clear_of_weights_of_each_other_and_of_the_edge(needs_browser):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()
        page.set_viewport_size({"width": 760, "height": 700})
        for graph in GRAPHS.values():
            edges = pd.DataFrame(graph.edges, columns=["u", "v"]).assign(on_path=False, directed=False)
            edges = edges.assign(weight=edges.index * 7 + 12, start=min(graph), end=max(graph))
            page.set_content(f'<body style="margin:0">{draw_graph(edges).to_html(full_html=False)}</body>')
            page.wait_for_selector(".annotation-text")
            names, weights = page.evaluate(BOXES, ".textpoint text"), page.evaluate(BOXES, ".annotation-text")
            assert (len(names), len(weights)) == (len(graph), len(edges))
            pairs = [*combinations(names, 2), *((name, weight) for name in names for weight in weights)]
            assert [(a[0], b[0]) for a, b in pairs if touch(a[1], b[1])] == []
            assert [name for name, box in names if box["left"] < 0 or box["right"] > 760] == []
