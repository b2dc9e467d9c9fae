import json
import re
import sys
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from itertools import combinations, count, pairwise, permutations
from pathlib import Path
from random import Random

import networkx as nx
import pytest

from searcheval.errors import InputError
from searcheval.tasks import planner
from searcheval.tasks.graphs import FAMILIES, make_labels, make_task, reorder, swap_edges
from searcheval.tasks.planner import optimal_paths, path_value
from searcheval.tasks.prompts import build_prompt, check_template, worked_example
from searcheval.tasks.suites import SHAPES, make_suite
from searcheval.tasks.task import OBJECTIVES, Task, distances, relabel

NLGRAPH = Path(__file__).parents[2] / "shared/data/nlgraph/shortest_path.json"


def random_task(rng, objective):
    nodes, directed = tuple("ABCDE"), rng.random() < 0.4
    pairs = permutations(nodes, 2) if directed else combinations(nodes, 2)
    edges = tuple((u, v, rng.choice([0, 0.1, 0.2, 0.3, 1])) for u, v in pairs if rng.random() < 0.5)
    goal = "E" if objective == "shortest" or rng.random() < 0.5 else None
    rewards = tuple(rng.randint(-2, 3) for _ in nodes)
    return Task(nodes, edges, "A", goal, objective, rewards, rng.randint(1, 3), directed)


def brute_force(task):
    weight = {(u, v): Fraction(str(w)) for u, v, w in task.edges}
    weight |= {} if task.directed else {(v, u): w for (u, v), w in weight.items()}
    values = {}
    for path in (("A", *rest) for moves in range(1, 5) for rest in permutations("BCDE", moves)):
        is_leaf = sum(u == path[-1] for u, _ in weight) == (0 if task.directed else 1)
        ends = path[-1] == task.goal if task.goal else is_leaf or task.objective == "horizon"
        if not ends or not set(pairwise(path)) <= set(weight):
            continue
        if task.objective == "shortest":
            values[path] = -sum(weight[edge] for edge in pairwise(path))
        elif task.objective == "reward" or len(path) - 1 == task.moves:
            values[path] = sum(task.rewards[task.nodes.index(node)] for node in path)
    return tuple(sorted(path for path in values if values[path] == max(values.values())))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_planner_agrees_with_brute_force(objective):
    for seed in range(150):
        task = random_task(Random(seed), objective)
        assert optimal_paths(task) == brute_force(task), task


@pytest.mark.skipif(not NLGRAPH.exists(), reason="NLGraph is not in ../shared")
def test_the_planner_agrees_with_nlgraph():
    problems = json.loads(NLGRAPH.read_text()).values()
    assert len(problems) == 380
    for problem in problems:
        edges = [
            (u, v, int(w)) for u, v, w in re.findall(r"(\d+) and node (\d+) with weight (\d+)", problem["question"])
        ]
        start, goal, *path, weight = re.findall(r"\d+", problem["answer"])
        task = Task(tuple({end: 0 for edge in edges for end in edge[:2]}), tuple(edges), start, goal)
        assert tuple(path) in optimal_paths(task)
        assert {path_value(task, best) for best in optimal_paths(task)} == {-int(weight)}


def test_an_exponential_graph_is_refused(monkeypatch):
    monkeypatch.setattr(planner, "MAX_PATHS", 2000)
    nodes = tuple(map(str, range(30)))
    dense = Task(nodes, tuple((u, v, 1) for u, v in combinations(nodes, 2)), "0", "1", "reward", (1,) * 30)
    with pytest.raises(InputError, match="smaller or sparser"):
        optimal_paths(dense)
    assert len(optimal_paths(replace(dense, objective="horizon", moves=2))) == 28
    assert optimal_paths(replace(dense, objective="shortest")) == (("0", "1"),)


@pytest.mark.parametrize(("nodes", "objective"), [(300, "reward"), (600, "reward"), (300, "shortest")])
@pytest.mark.slow
def test_the_denser_a_graph_the_fewer_paths_are_tried_before_it_is_refused(nodes, objective):
    labels = tuple(map(str, range(nodes)))
    clique = Task(labels, tuple((u, v, 0) for u, v in combinations(labels, 2)), "0", "1", objective, (1,) * nodes)
    paths = count()

    def watch(frame, event, _):
        if event == "call" and "simple_paths" in frame.f_code.co_name:  # a search is resumed for each path
            assert next(paths) * nodes < 12_000_000, "a path that can go on costs a look at each neighbour of its end"

    sys.setprofile(watch)
    try:
        with pytest.raises(InputError, match="smaller or sparser"):
            optimal_paths(clique)
    finally:
        sys.setprofile(None)
    assert next(paths) > 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"start": "Z"}, "'Z' is not a node"),
        ({"goal": None}, "needs a goal"),
        ({"objective": "reward"}, "a reward for each node"),
        ({"objective": "horizon", "rewards": (1, 2)}, "number of moves"),
        ({"objective": "longest"}, "choose from"),
    ],
)
def test_an_incomplete_task_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        replace(Task(("A", "B"), (("A", "B", 1),), "A", "B"), **change)


def test_the_lightest_repeated_edge_counts_and_distance_ignores_direction():
    task = Task(("A", "B"), (("A", "B", 2), ("A", "B", 5)), "A", "B", directed=True)
    assert distances(task).tolist() == [[0, 2], [2, 0]]


@pytest.mark.parametrize("suite", SHAPES)
def test_family_invariants(suite):
    for name, task in make_suite(suite, 12, list(FAMILIES)).items():
        n, fewest, most = SHAPES[suite][task.topology][int(name.split("-")[-1]) % 2]
        degrees = [degree for _, degree in task.graph.degree]
        assert len(task.nodes) == n and nx.is_connected(task.graph)
        assert len({len(path) for path in optimal_paths(task)}) == 1
        assert fewest <= len(optimal_paths(task)[0]) - 1 <= most
        if task.topology == "clustered":
            assert 3 <= sum(degrees) / n <= 4
        else:
            assert nx.is_tree(task.graph) and max(degrees) <= (2 if task.topology == "line" else 4)
        if task.topology == "tree":
            assert degrees.count(2) <= 1  # only the root, with its two children


def test_a_suite_depends_on_its_seed_alone_and_dev_shares_no_task():
    long = make_suite("long", 4, ["tree"])
    assert long == make_suite("long", 4, ["tree"]) != make_suite("long", 4, ["tree"], seed=1)
    assert not set(long.values()) & set(make_suite("dev", 4, ["tree"]).values())


def test_an_impossible_shape_is_refused():
    with pytest.raises(InputError, match="no line graph of 5 nodes"):
        make_task("line", 5, 5)


def test_labels_and_edge_order_give_nothing_away():
    tasks = [make_task("line", 5, 4, seed=seed) for seed in range(200)]
    assert min(Counter(task.start for task in tasks)[label] for label in make_labels("Room", 5)) > 20
    assert 25 < sum(task.start in task.edges[0] for task in tasks) < 75
    assert len(set(make_labels("Node", 500))) == 500


def test_reordering_keeps_the_graph_and_a_swap_changes_two_edges():
    task = make_task("clustered", 12, 5)
    assert nx.utils.graphs_equal(reorder(task, Random(0)).graph, task.graph)
    twin = swap_edges(task, Random(0))
    assert sum(a != b for a, b in zip(task.edges, twin.edges, strict=True)) == 2
    assert dict(twin.graph.degree) == dict(task.graph.degree)


@pytest.mark.parametrize("phrasing", range(3))
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_prompt_spans(phrasing, objective):
    task = relabel(make_task("line", 5, 3, objective), ["1", "10", "Zoë", "{goal}", "New York, NY"])
    prompt = build_prompt(task, phrasing)
    assert all(prompt.text[m.start : m.end] == m.node for m in prompt.mentions)
    by_role = {
        role: [m.node for m in prompt.mentions if m.role == role] for role in ("edge", "reward", "start", "goal")
    }
    assert by_role == {
        "edge": [end for edge in task.edges for end in edge[:2]],
        "reward": list(task.nodes) if task.rewards else [],
        "start": [task.start],
        "goal": [task.goal] if task.goal else [],
    }


def test_a_template_of_ones_own():
    task = make_task("line", 5, 3)
    prompt = build_prompt(task, template="{{x}} {graph}\nGo from {start} to {goal}.")
    assert prompt.text.startswith("{x} Room") and prompt.text.endswith(f"from {task.start} to {task.goal}.")
    assert all(prompt.text[m.start : m.end] == m.node for m in prompt.mentions)


@pytest.mark.parametrize(
    ("template", "cause"), [("{graph} {", "stray brace"), ("{graph} {qn}", "no field {qn}"), ("{question}", "needs")]
)
def test_a_bad_template_is_refused(template, cause):
    with pytest.raises(InputError, match=cause):
        check_template(template)


@pytest.mark.parametrize(
    "labels", [make_labels("Room", 95)[-5:], make_labels("Node", 5), ["w", "X", "91", "Node Y", "Z"]]
)
def test_the_example_uses_no_label_of_the_task(labels):
    used = re.findall(r"(?:Room|Node) (\w+)", worked_example(relabel(make_task("line", 5, 3), labels)))
    assert len(set(used)) == 4
    assert not {name.lower() for name in used} & {label.split()[-1].lower() for label in labels}
