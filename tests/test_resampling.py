"""Correlations and differences by graph, against SciPy and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols

from searcheval.stats.bands import simultaneous
from searcheval.stats.resampling import estimate_correlation, estimate_difference


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    kind, x = np.arange(60) % 3, rng.normal(size=60)
    return pd.DataFrame({"graph": range(60), "kind": kind, "x": x + kind, "y": 0.2 * x + kind + rng.normal(size=60)})


def test_correlation_counts_each_graph_once(table):
    found, expected = estimate_correlation(pd.concat([table, table[:9]]), "x", "y"), stats.pearsonr(table.x, table.y)
    assert (found.value, found.n) == (pytest.approx(expected.statistic), 60)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()), abs=0.07)


def test_correlation_within_kinds_is_the_partial_one(table):
    found, fit = estimate_correlation(table, "x", "y", within="kind"), ols("y ~ x + C(kind)", table).fit()
    t = fit.tvalues["x"]
    assert found.value == pytest.approx(t / np.sqrt(t**2 + fit.df_resid))
    assert found.p_above == pytest.approx(stats.t.sf(t, fit.df_resid), abs=0.02)


def test_correlation_needs_variation(table):
    assert "y does not vary" in estimate_correlation(table.assign(y=1.0), "x", "y").obstacle
    assert "of one kind" in estimate_correlation(table.assign(y=table.kind), "x", "y", within="kind").obstacle
    assert estimate_correlation(table.assign(y=np.nan), "x", "y").n == 0


def test_difference_agrees_with_welch(table):
    first, second = table[:30], table[30:]
    found, welch = estimate_difference(first, second, "x"), stats.ttest_ind(first.x, second.x, equal_var=False)
    assert found.value == pytest.approx(first.x.mean() - second.x.mean())
    assert 2 * min(found.p_above, found.p_below) == pytest.approx(welch.pvalue, abs=0.03)
    assert (found.low, found.high) == pytest.approx(tuple(welch.confidence_interval()), abs=0.05)


def test_difference_needs_two_separate_groups(table):
    assert "2 and 58 graphs" in estimate_difference(table[:2], table[2:], "x").obstacle
    with pytest.raises(ValueError, match="in both groups"):
        estimate_difference(table[:31], table[30:], "x")


@pytest.mark.parametrize("graphs", [10, 40])
@pytest.mark.slow
def test_simultaneous_intervals_all_hold_about_95_times_in_100_and_still_find_an_effect(graphs):
    rng, misses, found = np.random.default_rng(0), 0, 0
    cells = pd.MultiIndex.from_product([range(20), range(graphs)], names=["row", "graph"]).to_frame(index=False)
    for _ in range(100):
        noise = rng.normal(size=len(cells)) + 0.5 * np.tile(rng.normal(size=graphs), 20)
        truth = 3.0 * (np.arange(20) == 0)
        rows = simultaneous(cells.assign(value=noise + truth[cells.row]), ["row"], "value", 0.0, 300)
        misses, found = misses + ((rows.low > truth) | (rows.high < truth)).any(), found + (rows.low[0] > 0)
    assert misses <= 10 and found >= 95
