"""The ladder, the tables and the first fault, against NetworkX, counting and the scorer."""

import re
from itertools import permutations
from random import Random

import networkx as nx
import pytest

from searcheval.model.organisms.control_data import graph_key
from searcheval.model.organisms.lessons import draw_task
from searcheval.tasks.graphs import make_task
from searcheval.tasks.ladder import LADDER, guesser_chance, relabelled, rung_tasks
from searcheval.tasks.planner import optimal_paths
from searcheval.tasks.prompts import build_prompt, write_scratchpad
from searcheval.tasks.repairs.faults import follow
from searcheval.tasks.repairs.tables import table_rows, with_tables
from searcheval.tasks.scoring import score
from searcheval.tasks.task import Task

FORK = Task(tuple("ABCDE"), (("A", "B", 1), ("B", "C", 1), ("C", "D", 1), ("E", "B", 1)), start="A", goal="D")
RIGHT = write_scratchpad(FORK, tuple("ABCD")).text


@pytest.mark.parametrize("number", range(1, len(LADDER) + 1))
def test_a_rung_is_what_it_says(number):
    rung = LADDER[number - 1]
    for task in rung_tasks(number, 20).values():
        graph = nx.Graph((u, v) for u, v, _ in task.edges)
        (path,) = nx.all_shortest_paths(graph, task.start, task.goal)
        assert (len(graph), len(path) - 1, nx.is_connected(graph)) == (rung.nodes, rung.moves, True)
        assert bool(nx.cycle_basis(graph)) == bool(rung.loops)
        assert any(graph.degree[node] > 1 + (node != task.start) for node in path[:-1]) == bool(rung.depth)


def test_splits_and_seeds_give_other_graphs():
    sets = [set(rung_tasks(5, 10, split, seed).values()) for split in ("dev", "test") for seed in (0, 1)]
    assert len(set().union(*sets)) == 40


def test_no_lesson_is_a_graph_of_the_ladder():
    rng = Random(0)
    taught = {graph_key(draw_task(LADDER[0], rng)) for _ in range(2000)}
    assert not taught & set(map(graph_key, rung_tasks(1, 200).values()))


def test_the_guessers_chance_is_that_of_counting_every_order():
    square = Task(tuple("ABCDE"), (*((u, v, 1) for u, v in ("AB", "BD", "AC", "CD")), ("D", "E", 1)), "A", "D")
    orders = [("A", *order[: order.index("D") + 1]) for order in permutations("BCDE")]
    assert guesser_chance(square) == pytest.approx(sum(len(order) == 3 and order[1] != "E" for order in orders) / 24)


@pytest.mark.parametrize("objective", ["shortest", "reward"])
def test_a_relabelled_task_has_the_same_answer(objective):
    for seed in range(10):
        task = make_task("clustered", 8, 3, objective, seed=seed)
        again, names = relabelled(task, Random(seed))
        assert set(optimal_paths(again)) == {tuple(map(names.get, path)) for path in optimal_paths(task)}


def test_tables_are_true_and_their_placebos_name_no_other_node():
    (task,) = rung_tasks(8, 1).values()
    rows = {name: table_rows(task, [name]) for name in ("neighbours", "colours", "distances", "heights")}
    for node, near, colours, far, high in zip(task.nodes, *rows.values(), strict=True):
        assert set(near.partition(": ")[2][:-1].split(", ")) == set(task.graph[node])
        assert far.endswith(f": {nx.shortest_path_length(task.graph, node, task.goal)}.")
        assert re.findall(r"Room \d+", colours + high) == [node, node] and colours.count(",") == near.count(",")
    assert [row[-3:] for row in rows["distances"]] != [row[-3:] for row in rows["heights"]]


def test_a_label_with_braces_stays_text_in_a_table():
    task = Task(("{goal}", "b"), (("{goal}", "b", 1),), "{goal}", "b")
    assert "Neighbours of b: {goal}." in build_prompt(task, template=with_tables(task, ["neighbours"])).text


@pytest.mark.parametrize(
    ("text", "step", "fault"),
    [
        (RIGHT, 4, ""),
        ("Path: A, B, C, D", 4, ""),
        ("Path: A, B, E", 2, "wrong turn"),
        ("Path: A, C, D", 1, "illegal move"),
        ("I would use a queue.", 1, "no move"),
        ("", 1, "no move"),
        (RIGHT.partition("Step 3")[0], 3, "no move"),
        (RIGHT.replace("Visited: A, B", "Visited: B"), 3, "wrong state"),
        (RIGHT.replace("Frontier: C, E", "Frontier: C"), 2, "wrong Frontier"),
        (write_scratchpad(FORK, tuple("ABED")).text, 2, "wrong turn"),
        (RIGHT.replace("Path: A, B, C, D", "Path: A, C, D"), 4, "wrong closing line"),
    ],
)
def test_the_first_fault(text, step, fault):
    found = follow(FORK, text)
    assert (len(found.path), found.fault, found.cut) == (step, fault, False)


def test_a_trace_cut_off_on_course_has_no_fault_unless_it_has_turned_wrong():
    assert follow(FORK, RIGHT.partition("Next: C")[0], truncated=True).cut
    assert follow(FORK, write_scratchpad(FORK, tuple("ABE")).text.partition("Path")[0], True).fault == "wrong turn"


def test_a_trace_has_a_fault_exactly_when_the_scorer_finds_it_imperfect():
    rng = Random(0)
    for task in rung_tasks(5, 150).values():
        written = write_scratchpad(task, optimal_paths(task)[0])
        mention = rng.choice(written.mentions)
        text = written.text[: mention.start] + rng.choice(task.nodes) + written.text[mention.end :]
        found = follow(task, text)
        assert bool(found.fault) == (score(task, text).outcome != "optimal")
        assert not found.fault or len(found.path) == mention.step
