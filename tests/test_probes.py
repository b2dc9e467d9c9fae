import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from searcheval.stats.probes import Examples, ForwardProbe, balanced_accuracy, fit_probe

LABELS = np.arange(24) < 8


def probe_scores(dev, study):
    probe = ForwardProbe()
    for batch in dev:
        probe.learn(batch)
    on_dev = probe.cross_validated()
    for batch in study:
        probe.test(batch)
    return probe.scores(), None if on_dev is None else int(on_dev.argmax())


def batches(graphs, signal, width=12):
    "Layer 0 is noise. Layer 1 has the label added to it."
    for graph in graphs:
        noise = np.random.default_rng(graph).normal(size=(2, len(LABELS), width))
        yield Examples(str(graph), noise + signal * np.array([0, 1])[:, None, None] * LABELS[:, None], LABELS)


@pytest.mark.parametrize("width", [5, 90])
def test_the_fit_is_scikit_learns_ridge(width):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2, 60, width)) * rng.uniform(0.1, 50, width) + 20
    features[..., 0] = 0.1
    labels = rng.random(40) < 0.4
    found = fit_probe(features[:, :40], labels[:, None]).decide(features[:, 40:])
    for layer, decisions in zip(features, found, strict=True):
        oracle = make_pipeline(StandardScaler(), RidgeClassifier(alpha=width)).fit(layer[:40], labels)
        assert np.allclose(decisions[:, 0], oracle.decision_function(layer[40:]), atol=1e-3)


def test_balanced_accuracy_is_scikit_learns():
    decisions = np.random.default_rng(0).normal(size=len(LABELS)) + LABELS
    assert balanced_accuracy(decisions, LABELS) == pytest.approx(balanced_accuracy_score(LABELS, decisions > 0))


def test_a_signal_is_found_at_its_layer_and_shuffled_labels_are_at_chance():
    scores, best = probe_scores(batches(range(6), 1), batches(range(6, 66), 1))
    means = scores.groupby("layer")[["accuracy", "shuffled"]].mean()
    assert best == 1 and scores.graph.nunique() == 60
    assert np.allclose(means, [[0.5, 0.5], [0.95, 0.5]], atol=0.04)


def test_what_holds_in_only_one_graph_is_not_found():
    def own_code(graph):
        return Examples(str(graph), np.outer(2 * LABELS - 1, np.eye(12)[graph])[None], LABELS)

    scores, _ = probe_scores(map(own_code, range(2)), (own_code(graph) for graph in range(2, 12) for _ in range(3)))
    assert len(scores) == 10 and np.allclose(scores.accuracy, 0.5)


def test_a_score_does_not_depend_on_later_graphs():
    few, many = (probe_scores(batches(range(3), 0.3), batches(range(3, last), 0.3))[0] for last in (9, 20))
    assert few.equals(many[: len(few)])


def test_a_graph_that_was_learnt_from_is_refused():
    with pytest.raises(ValueError, match="already learnt"):
        probe_scores(batches([0, 1], 1), batches([2, 0], 1))


def test_one_class_gives_no_scores():
    same = [Examples(name, np.ones((1, 4, 3)), np.ones(4, bool)) for name in "abc"]
    scores, best = probe_scores(same[:2], same[2:])
    assert scores.empty and best is None


def test_memory_is_flat():
    def peak(graphs):
        tracemalloc.start()
        probe = ForwardProbe(cap=64)
        for batch in batches(range(graphs), 1, width=1024):
            probe.test(batch)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    small = peak(10)
    assert peak(100) < 1.2 * small
