from itertools import combinations
from random import Random

import numpy as np
import pandas as pd
import pytest
import rsatoolbox
import statsmodels.api as sm
import torch
from scipy.stats import rankdata

from searcheval.model.run import open_run
from searcheval.stats.alignment import (
    alignment,
    kind_confounds,
    matrix_confound,
    node_permutations,
    pairs,
    permuted_alignment,
    permuted_ranks,
)
from searcheval.tasks.graphs import make_task, swap_edges
from searcheval.tasks.task import distances
from searcheval.traversal import rsa
from searcheval.traversal.measures import geometry
from searcheval.traversal.trials import attempts, make_trial, trials


@pytest.fixture
def run(tiny_folder):
    return open_run(tiny_folder, profile="quick", settings="long_graphs=12")


def toolbox_rho(states, distance):
    unit = states / np.linalg.norm(states, axis=1, keepdims=True)  # between unit vectors, distance ranks as 1 - cosine
    found = rsatoolbox.rdm.calc_rdm(rsatoolbox.data.Dataset(unit), method="euclidean")
    return rsatoolbox.rdm.compare(found, rsatoolbox.rdm.RDMs(distance[None]), method="spearman")[0, 0]


@pytest.mark.parametrize("topology", ["line", "tree", "clustered"])
def test_rho_matches_rsatoolbox_with_tied_distances(topology):
    distance = distances(make_task(topology, 12, 5))
    states = np.exp(-distance) @ np.random.default_rng(0).normal(size=(12, 16))
    assert alignment(geometry.cosines(torch.from_numpy(states)).numpy(), -distance) == pytest.approx(
        toolbox_rho(states, distance)
    )


def test_the_whole_measure_matches_transformers_and_rsatoolbox(run):
    (attempt,) = attempts(run, "replay", trials(run, "long")[1:2])
    rows = geometry.node_alignments(next(geometry.geometries(run, [attempt], "")))
    task, context = attempt.trial.task, attempt.tokens.text[: attempt.tokens.text.rindex("Step 3\n")]
    network, tokenizer = run.model.load(), run.model.tokenizer.hf
    with torch.no_grad():
        inputs = [
            tokenizer(f"{context}Step 3\nCurrent: {node}", add_special_tokens=False, return_tensors="pt")
            for node in task.nodes
        ]
        states = np.array(
            [network(x.input_ids, output_hidden_states=True).hidden_states[1][0, -1].double().numpy() for x in inputs]
        )
    assert rows.query("step == 2 and layer == 1").plain.item() == pytest.approx(
        toolbox_rho(states, distances(task)), abs=1e-4
    )


def test_partial_rho_matches_a_regression_on_ranks():
    rng, kinds = np.random.default_rng(0), list("aaabbbbcc")
    a, b, c = (m + m.T for m in rng.normal(size=(3, 9, 9)))
    cells = pd.get_dummies(["".join(sorted(pair)) for pair in combinations(kinds, 2)], dtype=float)
    design = np.column_stack([cells, rankdata(pairs(c))])
    expected = np.corrcoef([sm.OLS(rankdata(pairs(m)), design).fit().resid for m in (a, b)])[0, 1]
    confounds = np.hstack([kind_confounds(kinds), matrix_confound(c)])
    assert alignment(a, b, confounds) == pytest.approx(expected)
    orders = node_permutations(9, 5, seed=0)
    one_by_one = [alignment(a, b[np.ix_(order, order)], confounds) for order in orders]
    assert permuted_alignment(a, permuted_ranks(b, orders), confounds) == pytest.approx(one_by_one)


def test_rho_is_undefined_where_nothing_varies():
    distance = distances(make_task("line", 6, 3))
    assert np.isnan(alignment(geometry.cosines(torch.full((6, 8), 0.3)).numpy(), -distance))
    assert np.isnan(alignment(-distance, -distance, kind_confounds(range(6))))
    assert np.isnan(alignment(-distance[:2, :2], -distance[:2, :2]))


@pytest.mark.parametrize("holds_map", [True, False])
@pytest.mark.slow
def test_a_planted_map_is_found_and_its_confound_is_not(run, holds_map):
    rng = np.random.default_rng(0)
    found = [rsa.planted_geometry(attempt, holds_map, rng) for attempt in attempts(run, "replay", trials(run, "long"))]
    rows = geometry.alignment_table(iter(found))
    assert rows.plain.mean() > 0.2  # the paper's form reports a map either way
    null = rsa.permuted_means(rows, iter(found), 1000)
    assert abs(null.mean()) < 0.01
    assert (rows.groupby("graph").partial.mean().mean() > np.quantile(null, 0.975)) == holds_map


def test_states_that_hold_only_time_get_a_perfect_step_rsa_and_so_does_its_null(run):
    (attempt,) = attempts(run, "replay", trials(run, "long")[:1])
    clock = -np.abs(np.subtract.outer(range(8), range(8)))[None].astype(float)
    row = rsa.step_rsa(geometry.Geometry(attempt, np.empty(0), clock)).iloc[0]
    assert row.rho == pytest.approx(1) == row.time_only and np.isnan(row.beyond_time)


def test_a_counterfactual_twin_differs_by_two_sentences_and_a_map_follows_it(run):
    task = make_task("tree", 15, 8)
    pair = attempts(run, "replay", [make_trial(run, "g", t) for t in (task, swap_edges(task, Random(0)))])
    old, new = (attempt.trial.walk.prompt.tokens.text.splitlines() for attempt in pair)
    assert sum(a != b for a, b in zip(old, new, strict=True)) == 2
    maps = [geometry.Geometry(a, -distances(a.trial.task)[None, None], np.empty(0)) for a in pair]
    assert rsa.swap_alignments(*maps).rho.tolist() == pytest.approx([1, 1])
    # States that hold only a node and its neighbours have nothing to show away from the swapped edges.
    near = [geometry.cosines(torch.from_numpy(distances(a.trial.task) <= 1)).numpy() for a in pair]
    edges = [geometry.Geometry(a, found[None, None], np.empty(0)) for a, found in zip(pair, near, strict=True)]
    assert rsa.swap_alignments(*edges).rho.isna().tolist() == [False, True]


def test_mention_counts_and_shared_sentences_do_not_pass_for_a_map(run):
    rng, found = np.random.default_rng(0), []
    for attempt in attempts(run, "replay", trials(run, "long")):
        edges = 1.0 * (distances(attempt.trial.task) == 1)
        counts = np.outer(edges.sum(0), rng.normal(size=64)) / 2 + rng.normal(size=(len(edges), 64))
        planted = [geometry.cosines(torch.from_numpy(counts)).numpy(), edges + rng.normal(0, 0.2, edges.shape)]
        found.append(geometry.Geometry(attempt, np.array([planted]), np.empty(0)))
    counted, joined = (
        rows.mean(numeric_only=True) for _, rows in geometry.alignment_table(iter(found)).groupby("layer")
    )
    assert counted.plain > 0.15 and abs(counted.partial) < 0.07
    assert joined.sentence > joined.partial > 0.3 and abs(joined.beyond_text) < 0.07


def test_rounding_does_not_move_the_alignment_of_a_swap(run):
    task, rng = make_task("tree", 15, 8), np.random.default_rng(0)
    pair = attempts(run, "replay", [make_trial(run, "g", t) for t in (task, swap_edges(task, Random(0)))])
    held = [
        np.stack([np.ones((15, 15)), distances(a.trial.task) <= 1]) for a in pair
    ]  # no change, and a few large ones

    def rhos():
        noisy = [(cosines + rng.normal(0, 2e-7, cosines.shape))[None] for cosines in held]
        return rsa.swap_alignments(*(geometry.Geometry(a, x, x) for a, x in zip(pair, noisy, strict=True)))

    pd.testing.assert_frame_equal(rhos(), rhos(), atol=1e-3)
