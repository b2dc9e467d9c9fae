"""Studies of a user's graph, and of a user's family of graphs."""

import json
import re
from dataclasses import replace
from random import Random

import nbformat
import networkx as nx
import numpy as np
import pandas as pd
import papermill
import pytest

from searcheval.contents.registry import book_root
from searcheval.errors import InputError
from searcheval.model.run import open_run
from searcheval.stats.preconditions import fact_table, gate
from searcheval.store.folder import RunFolder
from searcheval.store.settings import load_settings
from searcheval.store.suites import fresh_labels, graph_file, graph_note, suite_tasks
from searcheval.study.kernel import shared_kernel
from searcheval.study.publish.pages import to_page
from searcheval.tasks import graphs
from searcheval.tasks.graphs import family, swap_edges
from searcheval.tasks.planner import optimal_paths, path_value
from searcheval.tasks.suites import make_suite
from searcheval.tasks.task import Task
from searcheval.traversal.criteria import criteria_study
from searcheval.traversal.drift import drift_study
from searcheval.traversal.measures.relation_labels import true_relations
from searcheval.traversal.relations import relations_study
from searcheval.traversal.reports.attention_tables import GraphMeans, attention_study, labelled
from searcheval.traversal.rsa import rsa_study
from searcheval.traversal.trials import attempts, replayed_steps, trials

ODD = ["007", "7", "NA", "Zoë", "New York, NY", "<b>x</b>", "Ann", "ann", "Anna"]
SUITES = ("base", "long", "dev")


@pytest.fixture
def settings_of(tmp_path):
    return lambda graph, **given: load_settings(graph=graph_file(graph, tmp_path), **given)


def pair(task):
    return (task.start, task.goal) if task.directed else frozenset((task.start, task.goal))


def moves(task):
    return len(optimal_paths(task)[0]) - 1


@pytest.mark.parametrize("seed", range(6))
def test_tasks_are_true_pieces_of_the_graph(settings_of, seed):
    rng = Random(seed)
    n = rng.choice((6, 12, 40))
    graph = nx.relabel_nodes(nx.gnm_random_graph(n, rng.randint(n, 5 * n), seed, directed=seed % 2 == 0), str)
    if seed % 3:
        nx.set_edge_attributes(graph, {edge: rng.choice((0, 1, 2, 7)) for edge in graph.edges}, "weight")
    settings = settings_of(graph, subgraph_nodes=12, seed=seed)
    suites = {suite: suite_tasks(settings, suite, 10) for suite in SUITES}
    pairs = {suite: [pair(task) for task in tasks.values()] for suite, tasks in suites.items()}
    assert pairs["dev"] and all(0 < len(pairs[suite]) == len(set(pairs[suite])) for suite in ("base", "long"))
    assert suite_tasks(settings, "long", 3).items() <= suites["long"].items()
    for task in (*suites["base"].values(), *suites["long"].values()):
        reachable = nx.descendants(graph, task.start) | {task.start}
        assert set(task.nodes) == reachable if len(reachable) <= 12 else len(task.nodes) <= 12
        assert len(nx.descendants(task.graph, task.start)) == len(task.nodes) - 1
        assert len(task.edges) == graph.subgraph(task.nodes).number_of_edges()
        assert all(graph[u][v].get("weight", 1) == weight for u, v, weight in task.edges)
        assert -path_value(task, optimal_paths(task)[0]) == nx.dijkstra_path_length(graph, task.start, task.goal)
        twin = swap_edges(task, rng)
        assert twin is None or optimal_paths(twin)


def test_long_prefers_long_paths_and_few_pairs_give_few_tasks(settings_of):
    assert {moves(task) for task in suite_tasks(settings_of(nx.path_graph(40)), "long", 12).values()} == {8}
    small = settings_of(nx.path_graph(4))
    assert [len(suite_tasks(small, suite, 50)) for suite in ("base", "dev")] == [4, 1]
    assert "A verdict needs 8" in graph_note(small) and "the whole graph" in graph_note(small)


def best_moves(tasks):
    return {frozenset(move) for task in tasks for path in optimal_paths(task) for move in nx.utils.pairwise(path)}


@pytest.mark.parametrize(
    ("graph", "own_labels"),
    [
        (nx.path_graph(10), True),
        (nx.karate_club_graph(), True),
        (nx.gn_graph(40, seed=0).reverse(), True),
        (nx.complete_graph([f"{noun} {n}" for noun in ("Room", "Node") for n in "12AB"]), False),
    ],
)
@pytest.mark.slow
def test_dev_shares_no_move_with_the_test(settings_of, graph, own_labels):
    settings = settings_of(graph)
    base, long, dev = (suite_tasks(settings, suite, 40).values() for suite in SUITES)
    assert not best_moves(dev) & best_moves([*base, *long])
    assert all((set(task.nodes) <= set(map(str, graph))) == own_labels for task in dev)


def test_dev_shares_no_move_with_other_questions_on_its_graph(tmp_path):
    edges = ", ".join(f"an edge between node {n} and node {n + 1} with weight 1" for n in range(9))
    asked = [f"numbered from 0 to 9: {edges}. Give the shortest path from node 0 to node {n}." for n in range(2, 10)]
    (tmp_path / "q.json").write_text(json.dumps({i: {"question": question} for i, question in enumerate(asked)}))
    long, dev = (suite_tasks(load_settings(graph=tmp_path / "q.json"), suite, 20).values() for suite in ("long", "dev"))
    assert dev and not best_moves(dev) & best_moves(long)


@pytest.mark.slow
def test_pages_on_one_graph_count_start_goal_pairs(tmp_path):
    (tmp_path / "roads.csv").write_text("source,target\n" + "".join(f"Room {n},Room {n + 1}\n" for n in range(1, 10)))
    given = {"model": "control", "profile": "smoke", "settings": "graphs=3; long_graphs=3; dev_graphs=1"}

    def said(kernel, **more):
        chapter = book_root() / "nbs" / "traversal" / "behaviour.ipynb"
        done = papermill.execute_notebook(chapter, None, given | more, progress_bar=False, km=kernel)
        shown = [output.get("data", {}) for cell in done.cells for output in cell.get("outputs", ())]
        return " ".join(data.get("text/markdown", "") + data.get("text/html", "") for data in shown)

    with shared_kernel() as kernel:
        own, generated = said(kernel, graph=str(tmp_path / "roads.csv")), said(kernel)
    assert "3 start-goal pairs" in own and not re.findall(r"\d (?:usable )?graphs?\b", own)
    assert "3 graphs" in generated and "start-goal" not in generated


def test_a_given_start_and_goal_hold_in_a_sampled_subgraph(settings_of):
    grid = nx.grid_2d_graph(20, 20)
    settings = settings_of(grid, start="(0, 0)", goal="(3, 4)")
    (task,) = suite_tasks(settings, "long", 9).values()
    assert (task.start, task.goal, moves(task), len(task.nodes)) == ("(0, 0)", "(3, 4)", 7, 15)
    assert not best_moves([task]) & best_moves(suite_tasks(settings, "dev", 9).values())
    assert "connected subgraph" in graph_note(settings)
    into = suite_tasks(settings_of(nx.path_graph(6, nx.DiGraph), goal="3"), "base", 9).values()
    assert sorted(map(pair, into)) == [("0", "3"), ("1", "3"), ("2", "3")]


@pytest.mark.parametrize(
    ("graph", "given", "cause"),
    [
        (nx.path_graph(ODD), {"start": "zoe"}, "the most like it is 'Zoë'"),
        (nx.path_graph(4), {"start": "1", "goal": "1"}, "both '1'"),
        (nx.path_graph(4, nx.DiGraph), {"start": "3", "goal": "0"}, "no path leads from '3' to '0'"),
        (nx.path_graph(30), {"start": "0", "goal": "29"}, "raise subgraph_nodes"),
        (nx.path_graph(2), {}, "one start-goal pair"),
        (nx.Graph([(0, 1, {"weight": -2}), (1, 2)]), {}, "0 or more"),
        (nx.Graph([(1, "1")]), {}, "both written '1'"),
        ([(0, 1)], {}, "a file or a NetworkX graph"),
    ],
)
def test_impossible_studies_are_refused(settings_of, graph, given, cause):
    with pytest.raises(InputError, match=cause):
        graph_note(settings_of(graph, **given))


@pytest.mark.parametrize("labels", [["None"], ["two\nlines"], ["New York", "New York, NY"]])
def test_labels_that_a_scratchpad_cannot_hold_work_when_random(settings_of, labels):
    graph = nx.path_graph(["A", *labels, "B"])
    with pytest.raises(InputError, match="labels=random"):
        graph_note(settings_of(graph))
    for task in suite_tasks(settings_of(graph, labels="random"), "base", 5).values():
        assert nx.is_isomorphic(task.graph, graph) and not set(task.nodes) & set(graph)


def test_each_question_is_its_own_task(tmp_path):
    asked = "numbered from 0 to 2: an edge between node 0 and node 1 with weight {}, an edge between node 1 and node 2 "
    asked += "with weight 1. Give the shortest path from node 0 to node 2."
    (tmp_path / "q.json").write_text(json.dumps({i: {"question": asked.format(i + 1)} for i in range(8)}))
    settings = load_settings(graph=tmp_path / "q.json")
    long, dev = (
        [-path_value(t, optimal_paths(t)[0]) for t in suite_tasks(settings, suite, 20).values()]
        for suite in ("long", "dev")
    )
    assert sorted(long + dev) == list(range(2, 10)) and len(dev) == 2


def test_a_result_that_labels_alone_could_give_is_not_supported(settings_of):
    ids, verdicts = ["rsa.alignment", "rsa.layers", "behaviour.prefix"], ["supported", "contradicted", "supported"]
    claims, kept = pd.DataFrame({"id": ids, "verdict": verdicts, "reason": ""}), settings_of(nx.path_graph(5))
    assert list(gate(claims, fact_table([fresh_labels(kept)])).verdict) == ["not measurable", *verdicts[1:]]
    assert gate(claims, fact_table([fresh_labels(replace(kept, labels="random"))])).equals(claims)


def test_relations_count_moves_whatever_the_weights():
    found = true_relations(Task(tuple("ABC"), (("A", "B", 2), ("B", "C", 5)), "A", "C", directed=True))
    assert (found["adjacent"].tolist(), found["hop2"].tolist()) == ([True, False, True], [False, True, False])


def test_a_short_path_adds_nothing_to_later_steps():
    means = GraphMeans()
    for graph, values in (("a", [1]), ("b", [3, 5, 7]), ("c", [2, 1])):
        means.add(graph, labelled(values, step=range(len(values))))
    assert np.allclose(means.summary(100)[["estimate", "n"]], [[2, 3], [3, 2], [7, 1]])


def test_odd_labels_stay_whole_through_every_mode(tiny_model):
    run = open_run(tiny_model, profile="smoke", graph=nx.path_graph(ODD), settings={"start": "007", "goal": "Anna"})
    (trial,) = trials(run, "long")
    (correct,), (guided,) = (attempts(run, mode, [trial]) for mode in ("replay", "guided"))
    assert list(correct.score.path) == ODD and correct.score.outcome == "optimal"
    for attempt in (correct, guided):
        assert {attempt.tokens.text[m.start : m.end] for m in attempt.mentions if m.node} == set(ODD)
        assert all(attempt.tokens.text[m.start : m.end] == m.node for m in attempt.mentions)
    assert {label for step in replayed_steps(run, [trial])[0] for label in step["frontier"]} <= set(ODD)


@pytest.mark.parametrize("study", [rsa_study, relations_study, attention_study, drift_study, criteria_study])
@pytest.mark.parametrize(
    "edges", [[("A", "B", 1), ("C", "D", 1)], [(*ODD[i : i + 2], 2.5) for i in range(4)] + [("007", "NA", 9)]]
)
@pytest.mark.slow
def test_every_study_runs_on_a_tiny_directed_graph(tiny_model, study, edges):
    graph = nx.DiGraph((u, v, {"weight": weight}) for u, v, weight in edges)
    sizes = {"graphs": 2, "long_graphs": 3, "resamples": 100}
    claims = study(open_run(tiny_model, profile="smoke", graph=graph, settings=sizes))["claims"]
    assert len(claims) and set(claims["verdict"]) == {"not measurable"}


def test_a_family_may_ignore_the_size_and_be_directed(monkeypatch):
    for name in ("wheel", "nothing"):
        monkeypatch.setitem(graphs.FAMILIES, name, None)  # so that they are gone afterwards

    @family
    def wheel(n, length, rng):
        return nx.DiGraph((f"v{i}", f"v{(i + 1) % 6}", {"weight": rng.randint(1, 9)}) for i in range(6))

    @family
    def nothing(n, length, rng):
        return nx.empty_graph(n)

    assert load_settings(topologies="wheel, line").topologies == ("line", "wheel")
    tasks = make_suite("long", 3, ["wheel"])
    assert all((moves(task), task.directed, task.weighted) == (5, True, True) for task in tasks.values())
    assert all(optimal_paths(task) for task in make_suite("base", 6, ["wheel"]).values())
    with pytest.raises(InputError, match="no graph with an edge"):
        make_suite("long", 1, ["nothing"])
    with pytest.raises(InputError, match="another name"):
        family(graphs.line)


LADDER = """
import networkx as nx
from searcheval.tasks.graphs import family

@family
def ladder(n, length, rng):
    return nx.ladder_graph(n // 2)
"""


@pytest.mark.slow
def test_a_family_written_in_a_chapter_runs_through_papermill(tmp_path):
    notebook = nbformat.read(book_root() / "nbs" / "traversal" / "drift.ipynb", 4)
    notebook.cells.insert(1, nbformat.v4.new_code_cell(LADDER))
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    given = {"model": "control", "profile": "smoke", "topology": "ladder", "out": str(tmp_path / "run")}
    given["settings"] = "long_graphs=2; dev_graphs=1"
    with shared_kernel() as kernel:
        done = papermill.execute_notebook(tmp_path / "mine.ipynb", None, given, progress_bar=False, km=kernel)
    assert set(RunFolder(tmp_path / "run").table("drift", "by_trial")["topology"]) == {"ladder"}
    assert "**ladder**" in to_page(done)
