"""Answers in prose, LaTeX, tables and code, as chat and reasoning models write them."""

import json
import re
from pathlib import Path
from random import Random

import pytest

from searcheval.tasks.parsing.parser import parse
from searcheval.tasks.scoring import score, score_path
from searcheval.tasks.task import Task, relabel
from searcheval.tasks.walkers import label_prefix_chance

EDGES = "0 1 3, 0 3 2, 3 2 1, 1 2 4, 2 5 2, 0 4 4, 4 5 5, 3 4 1, 1 10 1, 10 5 6"
NUMBERS = Task(
    (*"012345", "10"), tuple((u, v, int(w)) for u, v, w in map(str.split, EDGES.split(","))), start="0", goal="5"
)
GRAPHS = {
    "numbers": NUMBERS,
    "letters": relabel(NUMBERS, "ABCDEFK"),
    "rooms": relabel(NUMBERS, [f"Room {node}" for node in NUMBERS.nodes]),
    "odd": relabel(NUMBERS, ["New York, NY", "New York", "None", "007", "NA", "<b>x</b>", "Zoë"]),
}
_, *PARTS = re.split(r"(?m)^=== (\w+): (.*)\n", (Path(__file__).parent / "data/answers.txt").read_text("utf-8"))
CASES = list(zip(PARTS[::3], PARTS[1::3], PARTS[2::3], strict=True))


@pytest.mark.parametrize(("graph", "stated", "text"), CASES, ids=range(len(CASES)))
@pytest.mark.slow
def test_the_stated_path_is_read(graph, stated, text):
    task, text = GRAPHS[graph], text[:-1]
    names = dict(zip(NUMBERS.nodes, task.nodes, strict=True))
    path = tuple(names.get(node, node) for node in re.findall(r"\d+|[A-Z]", stated)) or None
    trace = parse(text, task)
    assert trace.answer in ((path, None) if "unread" in stated else (path,)), text
    assert trace.denies == (stated == "no path")
    assert path or score(task, text).path is None


LABELS = ["007", "7", "NA", "None", "Zoë", "New York, NY", "New York", "York", "<b>x</b>", "x", "St. Louis", "C++", "C"]
LABELS += ["1", "10", "1.5", "-1", "東京", "a_b", "A-B", "(0, 1)", "Mary Ann", "Mary", "O'Neil", "null"]
FORMS = [
    "The shortest path from {0} to {3} is {0}, {1}, {2}, {3} with a total weight of 5.",
    "Start at {0}. Go to {1}, then to {2}. From {2}, go to {3}.",
    "Tracing back: {3} ← {2} ← {1} ← {0}.",
    "Path 1: {0} -> {4} -> {3}\nPath 2: {0} -> {1} -> {2} -> {3}\nPath 2 is the shortest.",
    "\\boxed{{{0} \\to {1} \\to {2} \\to {3}}}",
    "The best route is {0} (weight 2) -> {1} (weight 1) -> {2} -> {3}.",
]


@pytest.mark.parametrize("seed", range(20))
def test_odd_labels_in_prose(seed):
    task = relabel(NUMBERS, labels := Random(seed).sample(LABELS, 7))
    *path, other = (labels[index] for index in (0, 3, 2, 5, 4))
    for text in (*(form.format(*path, other) for form in FORMS), json.dumps({"path": path})):
        assert parse(text, task).answer == tuple(path), text


@pytest.mark.parametrize(
    "form", [*FORMS, "Path: {0} -[2]-> {1} -[1]-> {2} -[2]-> {3}", "path:\n- {0}\n- {1}\n- {2}\n- {3}"]
)
def test_no_cut_gives_another_path(form):
    text = form.format(*"03254")
    read = {parse(text[:cut], NUMBERS, truncated=True).answer for cut in range(len(text))}
    assert read <= {None, tuple("0325")}


def test_a_story_with_a_move_in_unknown_words_is_not_read_without_it():
    assert parse("Start at Room 0. Dash for Room 3. Go to Room 2, then to Room 5.", GRAPHS["rooms"]).answer is None


def test_to_deny_a_path_is_right_only_if_there_is_none():
    apart = Task(tuple("015"), (("0", "1", 1),), start="0", goal="5")
    found = [score(task, "There is no path.") for task in (NUMBERS, apart)]
    assert [(s.outcome, s.error_step, s.path) for s in found] == [("premature_stop", 1, None), ("no_path", None, None)]


def test_the_chance_of_a_legal_prefix_allows_for_a_heavy_short_cut():
    task = Task(tuple("ABC"), (("A", "B", 1), ("B", "C", 1), ("A", "C", 9)), start="A", goal="C")
    walks = [score_path(task, ("A", first, second)).prefix3 for first in "ABC" for second in "ABC"]
    assert label_prefix_chance(task) == sum(walks) / 9


@pytest.mark.slow
def test_no_cut_of_a_right_answer_is_off_course():
    for graph, _, text in CASES:
        if score(task := GRAPHS[graph], text).optimal:
            for cut in range(1, len(text), 3):
                found = score(task, text[:cut], truncated=True)
                assert found.path or found.outcome == "out_of_tokens", text[:cut]
