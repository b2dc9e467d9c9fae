"""Read sites, the neighbour readout and the edit of the map."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score

from searcheval.errors import InputError
from searcheval.model.run import open_run
from searcheval.store.folder import RunFolder
from searcheval.tasks.graphs import make_task
from searcheval.tasks.prompts import write_scratchpad
from searcheval.tasks.task import Task
from searcheval.traversal.interventions.map_edits import EDITED, RANDOM, map_editor
from searcheval.traversal.measures import geometry, readout
from searcheval.traversal.measures.criteria_measures import visited_site
from searcheval.traversal.measures.node_states import forks_of, node_sequences
from searcheval.traversal.measures.observations import replays_at
from searcheval.traversal.reports.readout_tables import at_best, follows_edit, map_found, readout_tables
from searcheval.traversal.trials import Attempt, attempts, make_trial, trials


@pytest.fixture
def run(tiny_folder):
    return open_run(tiny_folder, profile="smoke")


def plainly(run, text):
    ids = run.model.tokenizer.hf(text, add_special_tokens=False, return_tensors="pt").input_ids
    with torch.no_grad():
        return ids[0], run.model.load()(ids, output_hidden_states=True)


@pytest.mark.slow
def test_a_fork_to_frontier_is_the_scratchpad_of_a_walk_that_came_there(run):
    replay = next(replays_at(run, "frontier"))
    trial, prompt = replay.attempt.trial, replay.attempt.tokens.text[: replay.attempt.start]
    path, nodes = trial.walk.path, trial.task.nodes
    for step, node in ((0, path[0]), (2, path[2]), (2, path[-1]), (1, path[4])):
        text = write_scratchpad(trial.task, (*path[:step], node, path[0])).text
        upto = prompt + text[: text.rindex("Frontier:")] + "Frontier:"
        first, last = (plainly(run, f"{upto} {label}\n") for label in (nodes[0], nodes[-1]))
        shared = int((first[0][: len(last[0])] != last[0][: len(first[0])]).int().argmax())
        expected = first[1].hidden_states[1][0, shared - 1]
        assert np.allclose(replay.node_states[step, 1, nodes.index(node)], expected, atol=1e-3)


def test_forks_of_a_trace_gone_wrong_list_where_it_really_went(run):
    task = Task(tuple("ABCD"), (("A", "B", 1), ("B", "C", 1), ("C", "D", 1)), start="A", goal="D")
    trial = make_trial(run, "g", task)
    text = "Current: A\nVisited: None\nFrontier: B\nNext: **C**\n\nCurrent: D\nVisited: B\nFrontier: A\nNext: A\n"
    start = trial.walk.prompt.tokens
    attempt = Attempt(trial, "free", run.model.tokenizer.extend(start, text), len(start.text))
    last = run.model.tokenizer.spell((), node_sequences(run.model, forks_of(attempt, site="frontier"))[-1])
    assert "Next: D\nReason: it is the best move.\n\nStep 3\nCurrent: D\nVisited: A, C\nFrontier:" in last


def test_forks_to_frontier_stop_where_the_context_ends(run):
    (attempt,) = attempts(run, "replay", trials(run, "long", 1))
    forks, nodes = forks_of(attempt, site="frontier"), len(attempt.trial.task.nodes)
    every = node_sequences(run.model, forks)
    short = replace(run.model, config=type(run.model.config)(max_position_embeddings=max(map(len, every[: 3 * nodes]))))
    assert node_sequences(short, forks) == every[: 3 * nodes] != every


def test_the_logits_match_plain_transformers(run):
    trial = trials(run, "long", 1)[0]
    ((_, found),), (node, label) = readout.lookups(run, [trial], ""), trial.task.nodes[1:3]
    context = f"{trial.walk.prompt.tokens.text}Step 1\nCurrent: {node}\nVisited: None\nFrontier:"
    start, expected = len(plainly(run, context)[0]), []
    for ending in ",\n":
        ids, output = plainly(run, f"{context} {label}{ending}")
        expected.append(sum(output.logits[0, at - 1].log_softmax(-1)[ids[at]] for at in range(start, len(ids))))
    assert found["logits"][0, 1, 2] == pytest.approx(logsumexp(expected), abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_auc_matches_scikit_learn(seed):
    task = make_task("clustered", 12, 4, seed=seed)
    scores = readout.centred(np.random.default_rng(seed).integers(0, 3, (12, 12)).astype(float))
    written = {edge[:2] for edge in task.edges}
    sets = (written | {(v, u) for u, v in written}, written, {(v, u) for u, v in written})
    for found, edges in zip(readout.neighbour_auc(task, scores), sets, strict=True):
        forks = []
        for node, row in zip(task.nodes, scores, strict=True):
            kept = [at for at, v in enumerate(task.nodes) if (node, v) in edges or v not in {node, *task.graph[node]}]
            truth = [(node, task.nodes[at]) in edges for at in kept]
            forks += [roc_auc_score(truth, row[kept])] if len(set(truth)) == 2 else []
        assert found == pytest.approx(np.mean(forks))


def test_knowing_only_how_often_each_label_is_named_is_no_map():
    rng, plain, ours = np.random.default_rng(0), [], []
    for task in (make_task("tree", 15, 6, seed=seed) for seed in range(40)):
        scores = np.array([task.graph.degree(node) for node in task.nodes]) + rng.normal(size=(15, 15))
        plain.append(readout.neighbour_auc(task, np.where(np.eye(15), np.nan, scores))[0])
        ours.append(readout.neighbour_auc(task, readout.centred(scores))[0])
    assert np.mean(plain) > 0.65 and np.mean(ours) == pytest.approx(0.5, abs=0.03)


def test_knowing_only_how_often_a_forks_own_node_is_named_is_no_map():
    task = make_task("tree", 15, 6)
    scores = np.tile([[float(task.graph.degree(node))] for node in task.nodes], 15)
    assert readout.neighbour_auc(task, readout.centred(scores)).tolist() == [0.5, 0.5, 0.5]


def test_an_error_in_next_is_not_in_view_of_the_fork_that_rewrites_it(run):
    trial = trials(run, "long", 1)[0]
    start, path = trial.walk.prompt.tokens, trial.walk.path
    text = write_scratchpad(trial.task, (path[0], path[3], path[4])).text
    attempt = Attempt(trial, "guided", run.model.tokenizer.extend(start, text), len(start.text))
    for site, after in (("label", [False, True, True]), ("frontier", [False, False, True])):
        rows = geometry.alignment_table(geometry.geometries(run, [attempt], "", site=site))
        assert rows.groupby("step").after_error.all().tolist() == after


def test_a_one_way_edge_has_no_reverse():
    task = Task(tuple("ABCD"), (("A", "B", 1), ("B", "C", 1), ("C", "D", 1)), start="A", goal="D", directed=True)
    every, written, backwards = readout.neighbour_auc(task, readout.centred(np.eye(4, k=1)))
    assert every == written == 1 and np.isnan(backwards)


@pytest.mark.slow
def test_labels_that_recur_in_a_graph_of_ones_own_are_no_map(tiny_folder):
    tables = readout_tables(
        open_run(tiny_folder, profile="smoke", graph=nx.relabel_nodes(nx.cycle_graph(9), "p{}".format))
    )
    assert tables["readout"].query("method == 'probe'").estimate.max() < 0.65


def test_the_control_model_holds_its_map_at_frontier_and_follows_an_edit(finished_run):
    tables = RunFolder(finished_run[0]).tables("rsa")
    assert {"site", "layer", "method", "edges", "estimate", "low", "high", "null"} <= set(tables["readout"])
    probe = at_best(tables).set_index("method").loc["probe"]
    assert probe.site == "frontier" and probe.estimate > 0.95 and map_found(tables) == "The model holds the map"
    assert tables["readout"].query("site == 'label' and edges == 'all'").estimate.max() < 0.65
    names = tables["map_edit"].query("measure == 'names'").set_index("condition").estimate
    assert names[EDITED] > 0.5 and names[RANDOM] < 0.1 and follows_edit(tables)


@pytest.mark.slow
def test_dev_graphs_choose_frontier_for_the_control_model():
    run = open_run("control", profile="smoke", settings="dev_graphs=8")
    (site, layer), late = geometry.best_place(run), attempts(run, "replay", trials(run, "long"))
    assert site == visited_site(run) == "frontier"
    rows = geometry.alignment_table(geometry.geometries(run, late, "", 1, site))
    by_step = rows[rows.layer == layer].groupby("step").partial.mean()
    assert by_step[0] > 0.2 and by_step[1] > 0.2  # after a step, a fork that changed only Current would find nothing


def test_an_edit_that_makes_no_sense_is_refused():
    run = open_run("control", profile="smoke")
    editor, trial = map_editor(run), trials(run, "long", 1)[0]
    start, neighbour = trial.walk.path[:2]
    for node, false, words in ((start, neighbour, "true neighbour"), (start, "Atlantis", "unknown node")):
        with pytest.raises(InputError, match=words):
            editor.rewire(trial, node, false)
    named = make_trial(run, "g", Task(tuple("ABC"), (("A", "B", 1), ("B", "C", 1)), start="A", goal="C"))
    with pytest.raises(InputError, match="labels=random"):
        editor.rewire(named, "A", "C")
