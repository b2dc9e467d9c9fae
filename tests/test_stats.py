import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from searcheval.contents.registry import all_claims
from searcheval.stats.estimates import Estimate, estimate_mean, estimate_rate, rate_interval, summarize
from searcheval.stats.verdicts import holm, judge

SHARED_CLAIMS = Path(__file__).parents[2] / "shared" / "claims.csv"


def table(values, **columns):
    return pd.DataFrame({"graph": range(len(values)), "x": values, **columns})


def verdict(claim, *estimates):
    return judge({claim: estimates}).iloc[0]


def around(value, half, null=0.0, above=0.5, n=20, **more):
    return Estimate(value, value - half, value + half, null, n, above, 1 - above, **more)


@pytest.mark.parametrize(("hits", "n"), [(0, 12), (3, 12), (40, 40), (1, 2)])
def test_wilson_matches_scipy(hits, n):
    expected = stats.binomtest(hits, n).proportion_ci(method="wilson")
    assert rate_interval((np.arange(n) < hits).astype(float), 100) == pytest.approx(expected)


def test_one_success_does_not_narrow_the_interval():
    assert rate_interval(np.array([1 / 3] + [0] * 11), 1000)[1] > rate_interval(np.zeros(12), 1000)[1]


def test_the_sign_flip_test_matches_scipy():
    values = np.random.default_rng(0).normal(0.4, 1, 11)
    exact = stats.permutation_test((values,), np.mean, permutation_type="samples", alternative="greater").pvalue
    assert estimate_mean(table(values), "x").p_above == pytest.approx(exact, abs=0.01)


def test_a_rate_is_tested_as_a_binomial():
    found = estimate_rate(table([1] * 5 + [0] * 7), "x", 0.2)
    assert found.p_above == pytest.approx(stats.binomtest(5, 12, 0.2, alternative="greater").pvalue)


def test_no_success_is_not_worse_than_a_tiny_chance():
    assert estimate_rate(table([0] * 40), "x", 0.002).p_below > 0.9


@pytest.mark.slow
def test_intervals_cover_with_a_dozen_graphs_of_dependent_steps():
    rng, graphs = np.random.default_rng(0), np.repeat(np.arange(12), 8)
    draws = (
        pd.DataFrame({"graph": graphs, "x": rng.normal(size=12)[graphs] + rng.normal(0, 0.3, 96)}) for _ in range(500)
    )
    found = [estimate_mean(rows, "x", resamples=1000) for rows in draws]
    assert 0.92 <= np.mean([e.low <= 0 <= e.high for e in found]) <= 0.98
    assert np.mean([e.p_above <= 0.025 for e in found]) <= 0.045


def test_an_undefined_value_is_not_zero():
    found = summarize(table([np.nan, np.nan, 1.0], step=[1, 1, 2]), ["step"], "x")
    assert np.isnan(found.estimate[0]) and found.n.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("claim", "estimate", "expected"),
    [
        ("rsa.alignment", around(0.05, 0.02, above=0.001), "supported"),  # small, and still above the null
        ("rsa.alignment", around(-0.1, 0.5, above=0.999), "contradicted"),
        ("rsa.alignment", around(0.1, 0.14), "contradicted"),
        ("rsa.alignment", around(0.1, 0.16), "inconclusive"),
        ("rsa.alignment", around(0.3, 0.3, above=0.04), "inconclusive"),  # two-sided
        ("rsa.alignment", around(0.6, 0.1, above=0.001, n=7), "not measurable"),
        ("rsa.layers", around(0.4, 0.01, null=0.4), "inconclusive"),  # the paper gives no size
        ("behaviour.validity_falls", around(-0.2, 0.1, above=0.999), "supported"),
        ("behaviour.validity_falls", around(0, 0.29), "contradicted"),
        ("behaviour.errors_state", around(0.45, 0.1), "supported"),
        ("behaviour.errors_state", around(0.55, 0.1), "inconclusive"),
        ("behaviour.errors_state", around(0.75, 0.1), "contradicted"),
    ],
)
def test_verdicts(claim, estimate, expected):
    assert verdict(claim, estimate).verdict == expected


def test_no_variation_is_not_measurable_and_gives_the_count():
    row = verdict("behaviour.validity_falls", estimate_mean(table([0.0] * 12), "x"))
    assert row.verdict == "not measurable" and "12 usable graphs" in row.reason


def test_holm_matches_statsmodels():
    values = np.random.default_rng(0).random(9) ** 3
    found = holm(dict(enumerate(values)))
    assert [found[index] for index in range(9)] == pytest.approx(multipletests(values, method="holm")[1])


def test_holm_runs_over_the_chapter():
    marginal = around(0.3, 0.25, above=0.02)
    assert verdict("rsa.alignment", marginal).verdict == "supported"
    both = judge({"rsa.alignment": marginal, "rsa.persists": around(0.3, 0.4, above=0.3), "rsa.text": Estimate()})
    assert both.p[:2].tolist() == pytest.approx([0.08, 0.6]) and both.verdict[0] == "inconclusive"


def test_every_estimate_of_a_claim_must_support_it():
    row = verdict(
        "rsa.alignment", around(0.6, 0.1, above=0.001, label="easy"), around(0.3, 0.4, above=0.1, label="hard")
    )
    assert (row.verdict, row.estimate) == ("inconclusive", 0.3) and row.reason.startswith("hard")
    assert verdict("rsa.surface", around(0, 0.01), around(0.2, 0.01)).verdict == "contradicted"


@pytest.mark.skipif(not SHARED_CLAIMS.exists(), reason="the list of the papers' claims is not beside this checkout")
def test_claims_are_tested_as_listed():
    listed = {row["id"]: row for row in csv.DictReader(SHARED_CLAIMS.open(encoding="utf-8"))}
    chapters = {name.partition(".")[0] for name in all_claims()}
    assert list(all_claims()) == [name for name in listed if name.partition(".")[0] in chapters]
    for claim in all_claims().values():
        row = listed[claim.id]
        assert (claim.test, claim.mode, claim.section) == (row["test"], row["mode"], row["section"])
        assert claim.reported is None or claim.reported == (float(row["reported_low"]), float(row["reported_high"]))
        assert claim.test != "within" or claim.against == tuple(map(float, row["against"].split(" to ")))
