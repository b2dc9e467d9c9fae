"""Answers that are easy to misread, and tasks that are slow to plan."""

import time
from itertools import combinations
from pathlib import Path
from random import Random

import networkx as nx
import pytest

from searcheval.errors import InputError
from searcheval.tasks.planner import optimal_paths
from searcheval.tasks.records import score_file, score_record
from searcheval.tasks.replies import Reply, mark
from searcheval.tasks.task import Task

MISREAD = Path(__file__).parent / "data" / "misread"
ROADS = {"edges": [[0, 3, 4], [3, 5, 2], [5, 1, 6], [0, 1, 20], [3, 1, 30]], "start": 0, "goal": 1}
MOVES = "From 0 to 3: 4 {0}\nFrom 3 to 5: 2 {0}\nFrom 5 to 1: 6 {0}"


@pytest.mark.parametrize(
    ("name", "paths", "outcome"),
    [
        ("recap-after-answer", ["Nora Vell|Tides (2004 novel)|Danish"], "optimal"),
        ("bare-list-wrong-start", ["Mill|Quarry|Summit", "Summit|Quarry|Mill|Harbour"], "state_corruption"),
        ("moves-with-units", ["0|3|5|1"] * 3, "optimal"),
    ],
)
def test_answers_that_are_easy_to_misread(name, paths, outcome):
    found = [("|".join(line["path"] or ()), line["outcome"]) for line in score_file(MISREAD / f"{name}.jsonl")]
    assert found == [(path, outcome) for path in paths]


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("The shortest path is 0 -> 3 -> 5 -> 1. So the best route goes from 0 to 3, and from 3 to 1.", "0351"),
        ("Path: 0, 3, 5, 1\nThe shortest path is: start at 0, go to 3, and then head to 1.", "0351"),
        ("The shortest path is 0, 3, 1. Wait, the shortest path goes from 0 to 3, from 3 to 5, from 5 to 1.", "0351"),
        ("The shortest path is 0, 1. So the shortest path is 0 to 3 to 5 to 1.", "0351"),
        ("3 -> 5 -> 1", "351"),
        ("```\n[1, 5, 3, 0]\n```", "1530"),
        ("3, 5, 1 are all nodes of the graph.", ""),
        *((MOVES.format(unit), "0351") for unit in ("miles", "min", "units", "m")),
        (MOVES.format("km") + "\nTotal: 12 and", ""),
        ("We go 0 -> 3 -> 5 -> 1, which is 12 km", "0351"),
    ],
)
def test_others_of_their_kinds(text, path):
    assert "".join(score_record(ROADS | {"text": text})["path"] or ()) == path


def test_a_move_that_opens_with_from_invents_no_node():
    text = "The shortest path takes two moves: from Old Mill to Ford (east), and from Ford (east) to High Farm."
    record = {
        "edges": [["Old Mill", "Ford (east)"], ["Ford (east)", "High Farm"]],
        "start": "Old Mill",
        "goal": "High Farm",
    }
    assert score_record(record | {"text": text})["outcome"] == "optimal"


def test_an_accent_names_one_node_however_it_is_stored():
    edges = [["A", "Zo\u00eb"], ["Zoe\u0308", "B"]]
    assert score_record({"edges": edges, "start": "A", "goal": "B", "text": "A, Zoë, B"})["optimal"]


@pytest.mark.parametrize("question", ["hello", "在无向图中，节点编号从0到4。给出从节点0到节点2的最短路径。"])
def test_another_kind_of_question_is_refused(question):
    with pytest.raises(InputError, match="not one of NLGraph's"):
        score_record({"question": question, "text": "a"})


@pytest.mark.parametrize(
    ("size", "objective"), [(11, "shortest"), (14, "shortest"), (300, "shortest"), (300, "reward")]
)
@pytest.mark.slow
def test_too_many_paths_are_refused_quickly(size, objective):
    edges = [[u, v, 0] for u, v in combinations(range(size), 2)]
    record = {"edges": edges, "start": 0, "goal": 1, "text": "0, 1", "objective": objective, "rewards": [1] * size}
    began = time.process_time()
    with pytest.raises(InputError, match="over 200,000 paths"):
        score_record(record)
    assert time.process_time() - began < 8


def test_a_knot_of_free_edges_beside_the_way_is_not_searched():
    edges = [["s", 0, 1], [0, "g", 1], *([u, v, 0] for u, v in combinations(range(30), 2))]
    assert score_record({"edges": edges, "start": "s", "goal": "g", "text": "s, 0, g"})["optimal"]


def test_tied_paths_agree_with_networkx():
    for seed in range(300):
        rng = Random(seed)
        graph = nx.gnm_random_graph(7, rng.randint(3, 14), seed, directed=seed % 2)
        edges = tuple((str(u), str(v), rng.randrange(3)) for u, v in [*graph.edges, (2, 2)])
        task = Task(tuple("0123456"), edges, "0", rng.choice("0123456"), directed=graph.is_directed())
        paths = {
            tuple(p): nx.path_weight(task.graph, p, "weight") for p in nx.all_simple_paths(task.graph, "0", task.goal)
        }
        assert optimal_paths(task) == tuple(sorted(p for p in paths if paths[p] == min(paths.values())))


@pytest.mark.parametrize("printed", ["3 [0, 1, 2, 3]", "(3, [0, 1, 2, 3])", "7 [0, 1, 2, 3]"])
def test_a_printed_cost_is_not_the_first_node_of_the_path(printed):
    chain = Task(tuple("0123"), (("0", "1", 1), ("1", "2", 1), ("2", "3", 1)), start="0", goal="3")
    assert mark(chain, [Reply("", f"```python\nprint({printed!r})\n```", "program")])[1].path == tuple("0123")
