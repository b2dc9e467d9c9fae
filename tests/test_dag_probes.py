"""Probes, scores, reconstruction and the two diagonals, on planted data and against SciPy and scikit-learn."""

from dataclasses import fields, replace
from itertools import permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score

from searcheval.dags.depth_span import emergence_tables
from searcheval.dags.measures import training
from searcheval.dags.measures.baseline_scores import (
    against_baselines,
    leads,
    method_scores,
    method_summary,
    verbatim_depths,
)
from searcheval.dags.measures.drawing import draw_proof, proof_tables, shortcut_warning
from searcheval.dags.measures.fitting import bag_of_words, every_proof, fit_states, shuffled
from searcheval.dags.measures.peak_layers import LevelMap, depth_errors, pooled_precision, trend
from searcheval.dags.measures.planted import fit_planted, noisy_readings, planted_splits, planted_states, whole_proof
from searcheval.dags.measures.rebuilding import GRID, kept_edges, rebuild
from searcheval.dags.measures.scores import (
    METRICS,
    average_precision,
    chance,
    depth_scores,
    layer_band,
    layer_means,
    pair_accuracy,
    spearman,
    top_share,
)
from searcheval.dags.measures.training import Probes, ProofReading, train_probes
from searcheval.dags.reconstruction import rebuild_all
from searcheval.stats.estimates import estimate_mean
from searcheval.stats.verdicts import judge
from searcheval.tasks.proofs.dag import Proof
from searcheval.tasks.proofs.proof_sets import Splits


@pytest.fixture(scope="module")
def splits():
    return planted_splits((96, 24, 90))


def test_planted_structure_is_recovered(splits):
    fitted = fit_planted(splits, [0.02])
    means = layer_means(fitted.scores).iloc[0]
    assert means.depth > 0.95 and means.distance > 0.85 and means.adjacency > 0.95
    assert rebuild_all(splits, fitted.dev, fitted.test).scores.f1.mean() > 0.9
    gold = np.concatenate([proof.depths() for proof in splits.test])
    regressed, classed = (np.hstack([getattr(r, n)[0] for r in fitted.test]) for n in ("regression", "expected_class"))
    assert abs(regressed - gold).mean() < 0.1 and spearmanr(classed, gold)[0] > 0.9


def test_shuffled_labels_score_at_chance(splits):
    """The states hold the whole proof, and follow their statements to the wrong nodes."""
    dealt, order, start = shuffled(splits, 0), [], 0
    for proof, other in zip(every_proof(splits), every_proof(dealt), strict=True):
        order += [start + proof.nodes.index(text) for text in other.nodes]
        start += len(proof.nodes)
    scores = fit_states(planted_states(splits, whole_proof, [0.02])[:, order], dealt, 40).scores
    for metric in METRICS:
        found = estimate_mean(scores, metric, chance(dealt.test)[metric], 2000)
        assert min(found.p_above, found.p_below) > 0.005 and abs(found.value - found.null) < 0.15, metric


@pytest.mark.slow
def test_a_layers_probes_depend_on_no_other_layer_nor_on_test_or_scale(splits, monkeypatch):
    states = planted_states(splits, whole_proof, [0.1, 3, 1])
    together = train_probes(states, splits.train, splits.dev, 15)
    seen = sum(len(proof.nodes) for proof in (*splits.train, *splits.dev))
    monkeypatch.setattr(training, "FEATURE_BYTES", 1)
    altered = 64 * states
    altered[:, seen:] = np.nan
    apart = train_probes(altered, splits.train, splits.dev, 15)
    for name in ("node_weights", "pair_weights"):
        assert np.allclose(getattr(together, name), 64 * getattr(apart, name), atol=2e-3)
    trained = sum(len(proof.nodes) for proof in splits.train)
    assert np.allclose(together.node_centre, states[:, :trained].mean(1), atol=1e-4)


def test_dev_loss_stops_a_probe_that_only_memorises(splits):
    few = replace(splits, train=splits.train[:8])
    states = planted_states(few, lambda proof, rng: np.zeros((len(proof.nodes), 200)), [1])
    gold = np.concatenate([proof.depths() for proof in few.train])
    guess = training.read_proof(train_probes(states, few.train, few.dev, 300), states[:, : len(gold)]).regression[0]
    assert abs(guess - gold).mean() > 0.5  # 200 features would fit 8 proofs exactly


def test_constant_states_score_chance(splits):
    fitted = fit_planted(splits, [0], lambda proof, rng: np.full((len(proof.nodes), 4), 1e4 / 3), epochs=2)
    assert all(np.isfinite(getattr(fitted.probes, field.name)).all() for field in fields(Probes))
    found, nulls = layer_means(fitted.scores).iloc[0], chance(splits.test)
    assert np.isnan(found.depth_tied) and np.allclose(found[list(METRICS)], [nulls[name] for name in METRICS])


@pytest.mark.parametrize("seed", range(8))
def test_scores_are_the_mean_over_all_ways_to_break_ties(seed):
    rng = np.random.default_rng(seed)
    guess, gold = np.r_[0.0, 2, rng.integers(3, size=2)], rng.permutation([0.0, 0, 1, 2])
    hit, broken = gold > 0, guess + np.array(list(permutations(range(4)))) / 10
    assert spearman(guess, gold) == pytest.approx(np.mean([spearmanr(own, gold)[0] for own in broken]))
    assert spearman(guess, gold, keep_ties=True) == pytest.approx(spearmanr(guess, gold)[0])
    assert average_precision(guess, hit) == pytest.approx(np.mean([average_precision_score(hit, b) for b in broken]))
    assert top_share(guess, hit) == pytest.approx(np.mean([hit[own.argsort()[-2:]].mean() for own in broken]))
    assert pair_accuracy(guess, gold) == pytest.approx(pair_accuracy(broken, gold).mean())


def test_depth_scores_of_a_worked_proof():
    proof = Proof("1", "1", "", "", True, tuple("abcd"), ((0, 1), (1, 3), (2, 3)))  # depths 0 1 1 2; leaves a and c
    found = depth_scores(np.array([0.0, 1, 3, 2]), proof)
    expected = {"sink_accuracy": 0, "leaf_accuracy": 0.5, "depth_accuracy": 4 / 5, "depth_derived": 1}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert np.isnan(spearman(np.arange(3.0), np.array([1, 1, np.nan])))


def test_the_middle_is_half_of_the_layers():
    bands = pd.Series(layer_band(pd.Series(range(31))))
    assert bands.value_counts().to_dict() == {"middle": 15, "early": 8, "late": 8} and bands[7] == "early"


def test_reconstruction_is_acyclic_and_follows_the_rule_for_any_scores():
    rng = np.random.default_rng(0)
    for _ in range(300):
        n, levels = rng.integers(1, 9), rng.choice([1, 2, 3, 1000])
        depth = rng.choice(np.r_[rng.normal(size=levels), np.inf, -np.inf, np.nan][: levels + rng.integers(4)], (1, n))
        distance, likely = rng.integers(levels, size=(2, 1, n * (n - 1) // 2)) / levels
        reading, limits = ProofReading(depth, depth, depth, depth, 5 * distance, likely), GRID[rng.integers(len(GRID))]
        edges = rebuild(reading, 0, limits)
        assert nx.is_directed_acyclic_graph(nx.DiGraph(edges))
        scores = {}
        for u, v, p, d in zip(*np.triu_indices(n, 1), likely[0], 5 * distance[0], strict=True):
            scores |= {(a, b): (p, -d) for a, b in ((u, v), (v, u)) if depth[0, a] < depth[0, b]}
        passing = {edge for edge, (p, d) in scores.items() if -d <= limits[0] and p >= limits[1]}
        assert passing <= set(edges) <= set(scores)
        for tail in {u for u, _ in scores}:
            own = [edge for edge in edges if edge[0] == tail]
            assert max(map(scores.get, own)) == max(value for edge, value in scores.items() if edge[0] == tail)
            assert len(set(own) - passing) <= 1


def test_nodes_that_tie_get_no_edge_from_their_order():
    flat = np.zeros((1, 4))
    assert not kept_edges(ProofReading(flat, flat, flat, flat, np.zeros((1, 6)), np.ones((1, 6))), GRID).any()


@pytest.mark.parametrize(
    ("theory", "expected"),
    [
        ("Rex is wet. If Rex is wet then Rex is sad.", [0, 1]),
        ("Big Rex is wet. Rex is sad and old. rex is  SAD", [1, 0]),
        ("Rex is wet\nRex is sad.\n", [0, 0]),
    ],
)
def test_verbatim_means_a_whole_sentence(theory, expected):
    proof = Proof("1", "1", theory, "", True, ("Rex is wet.", "Rex is sad."), ((0, 1),))
    assert verbatim_depths(proof).tolist() == expected


@pytest.mark.slow
def test_a_trivial_baseline_that_wins_is_reported(splits):
    scores = method_scores({"probe": noisy_readings(splits, np.array([[30.0]]))})
    claim = judge({"dag.depth": against_baselines(scores, "depth", 1000)}).iloc[0]
    assert claim.verdict == "contradicted" and "verbatim leaf" in claim.reason
    warning = shortcut_warning(method_summary(scores, chance(splits.test), 1000), leads(scores, 1000))
    assert "is below that of a rule that only looks for the statement" in warning
    scores = method_scores({"probe": noisy_readings(splits, np.array([[0.01]]))})
    assert "On depth" not in shortcut_warning(method_summary(scores, chance(splits.test), 1000), leads(scores, 1000))


def test_the_layer_is_chosen_on_dev(splits):
    on_dev, on_test = (noisy_readings(splits, np.array(noise)) for noise in ([[9.0], [0.1]], [[0.1], [9.0]]))
    mixed = replace(on_dev, test=on_test.test)
    assert set(mixed.at_best_layer("depth").layer) == {1} and rebuild_all(splits, mixed.dev, mixed.test).layer == 1


def test_the_depth_scale_ignores_each_proofs_mean_score(splits):
    fitted, rng = noisy_readings(splits, np.array([[0.1]])), np.random.default_rng(0)
    dev, test = (
        tuple(replace(own, ranking=7 * own.ranking + rng.normal(0, 99)) for own in part)
        for part in (fitted.dev, fitted.test)
    )
    moved = replace(fitted, dev=dev, test=test)
    for unshrunk in (False, True):
        assert moved.depth_map(unshrunk)[0, 0] == pytest.approx(1 / 7, rel=0.03)
        assert np.allclose(depth_errors(moved, 9, unshrunk).values[0], depth_errors(fitted, 9, unshrunk).values[0])


def test_pooled_precision_is_scikit_learns_with_weights():
    rng = np.random.default_rng(0)
    guess, hit, owners = rng.integers(9, size=60) / 9, rng.random(60) < 0.3, rng.integers(6, size=60)
    weights = rng.integers(3, size=(5, 6)).astype(float)
    for own, (plain, balanced) in zip(weights[:, owners], pooled_precision(guess, hit, owners, weights).T, strict=True):
        assert plain == pytest.approx(average_precision_score(hit, guess, sample_weight=own))
        even = own / np.where(hit, own[hit].sum(), own[~hit].sum())
        assert balanced == pytest.approx(average_precision_score(hit, guess, sample_weight=even))


def test_a_trend_is_spearmans_and_says_when_it_is_undefined():
    found = LevelMap([0, 1, 2, 3, 4], [9] * 5, np.empty(0), 9)
    layers = np.tile([3, np.nan, 3, 9, 5], (50, 1))
    assert trend(found, layers, "depth").value == pytest.approx(spearmanr([0, 2, 3, 4], [3, 3, 9, 5])[0])
    assert trend(found, np.ones((50, 5)), "depth").obstacle == "every depth has the same layer"
    assert "needs 3 spans" in trend(found, layers[:, :3], "span").obstacle


def test_layers_that_improve_alike_for_all_levels_give_no_diagonal():
    splits, layer = planted_splits((1, 60, 200)), np.indices((9, 6))[0]
    for seed in range(4):
        _, evidence = emergence_tables(noisy_readings(splits, 0.2 + abs(layer - 6) / 3, seed), 300)
        assert "supported" not in set(judge(evidence).verdict)


def test_the_slider_restyles_every_trace_and_text_stays_text():
    proof = Proof("1", "1", "", "", True, ("<b>a</b>", "b", "c"), ((0, 1), (1, 2)))
    depths, edges = np.array([[2.0, 1, 0], [0, 1, 2]]), [[(2, 0)], [(0, 1), (1, 2)]]
    figure = draw_proof(*proof_tables(proof, depths, edges), "depth", start=1)
    steps = figure.layout.sliders[0].steps
    assert [step.method for step in steps] == ["restyle"] * 2 and not figure.frames
    assert [list(trace.x) for trace in figure.data] == steps[1].args[0]["x"] != steps[0].args[0]["x"]
    assert "<b>" not in str(figure.layout.yaxis.ticktext) + str(figure.data[-1].hovertext)


def test_words_that_are_equally_rare_join_the_bag_in_alphabetical_order():
    rare = [f"w{number:04}" for number in range(3000)]
    train = Proof("a", "a", "", "", True, (" ".join(rare), "zebra zebra"), ((0, 1),))
    test = replace(train, nodes=(" ".join([*rare[:2047], "zebra"]), " ".join(rare[2047:])))
    assert bag_of_words(Splits((train,), (), (test,), ""))[0, 2:].sum(1).tolist() == [2048, 0]
