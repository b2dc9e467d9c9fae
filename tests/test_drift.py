"""Crossings, precedence and the error-onset regression."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import roc_auc_score
from statsmodels.duration.hazard_regression import PHReg

from searcheval.model.run import open_run
from searcheval.stats.estimates import Estimate
from searcheval.stats.verdicts import judge
from searcheval.store.settings import load_settings
from searcheval.tasks.prompts import write_scratchpad
from searcheval.traversal.drift import drift_finding, drift_tables, read_trials, without_size
from searcheval.traversal.measures.attention_classes import state_attention
from searcheval.traversal.measures.drift_timing import (
    agreement,
    crossings,
    dev_quantile,
    dev_threshold,
    pairings,
    plain_agreement,
    precedence,
    precedence_evidence,
    track,
)
from searcheval.traversal.measures.error_onset import (
    aucs,
    before_the_choice,
    coefficients,
    design,
    onset_rows,
    weighted_auc,
)
from searcheval.traversal.measures.observations import observations
from searcheval.traversal.planted.drift import planted_onsets, planted_tracks, simulate

RESAMPLES = 500
NEVER, NONE = np.inf, np.nan


@pytest.fixture
def settings():
    return load_settings(profile="paper", resamples=2000)


@pytest.fixture
def planted(settings):
    rng = np.random.default_rng(0)
    tracks, dev = (planted_tracks(rng, True, settings, dev) for dev in (False, True))
    return tracks, dev, planted_onsets(rng, True, settings)


def trial_table(errors, steps, **columns):
    graphs = [f"g{number}" for number in range(len(errors))]
    table = pd.DataFrame({"graph": graphs, "error_step": errors, "steps": steps, "topology": "line", "phrasing": 0})
    return table.assign(**columns)


def test_a_crossing_at_the_error_does_not_precede_it():
    paired = pairings(trial_table([3, 3, 1, NONE], 5), np.array([2, 3, 1, 1]))
    assert paired.precedes.tolist()[:3] == [1, 0, 0] and np.isnan(paired.precedes[3])
    assert paired.chance.tolist()[:3] == [0.5, 1, 0]


def test_peers_share_topology_and_phrasing_and_never_the_graph():
    trials = trial_table(
        [2, NONE, NONE, NONE, NONE], 4, graph=list("aabbc"), phrasing=[0, 1, 0, 1, 0], topology=["line"] * 4 + ["tree"]
    )
    assert pairings(trials, np.array([1, 1, NEVER, 1, 1])).chance[0] == 0


def test_traces_that_stop_at_their_error_do_not_lower_the_null():
    # Every trace would cross at step 3. Those that fail at step 2 stop before they can.
    errors = np.repeat([2, 6], 10)
    paired = pairings(trial_table(errors, errors), np.where(errors > 2, 3, NEVER))
    found = precedence(paired, RESAMPLES)
    assert (found.value, found.null) == (0.5, 0.5) and found.obstacle


def test_residuals_sum_to_the_score_of_a_cox_model():
    rng = np.random.default_rng(1)
    last, crossing, failed = rng.integers(1, 9, 60), rng.integers(1, 9, 60), rng.random(60) < 0.7
    paired = pairings(trial_table(np.where(failed, last, NONE), last), crossing)
    rows = np.array(
        [(t, failed[i] and t == last[i], crossing[i] < t) for i in range(60) for t in range(1, last[i] + 1)], float
    )
    cox = PHReg(rows[:, 0], rows[:, 2:], status=rows[:, 1], entry=rows[:, 0] - 0.5, ties="breslow")
    assert paired.residual.sum() == pytest.approx(cox.score(np.zeros(1))[0])


def test_one_trial_that_never_crosses_counts_as_one():
    # All 29 failures lie above their chance, but only through one peer, which is the survivor 1 time in 30.
    paired = pairings(trial_table([*np.arange(29) % 5 + 2, NONE], 8), np.array([1] * 29 + [NEVER]))
    assert (paired.precedes > paired.chance).sum() == 29
    assert precedence(paired, 5000).p_above == pytest.approx(1 / 30, abs=0.02)


def test_a_dev_threshold_has_its_quantile():
    dev = np.random.default_rng(0).random((200, 8))
    threshold = dev_threshold(dev, 0.3)
    after = crossings(dev, threshold)[:, None] < np.arange(2, 9)
    assert after.mean() == pytest.approx(0.3, abs=0.01) and dev_quantile(dev, threshold) == after.mean()


@pytest.mark.parametrize("shift", [-2, 2])
@pytest.mark.slow
def test_a_threshold_that_cannot_vary_gives_way_to_the_dev_median(planted, shift):
    tracks, dev, rows = planted
    tables = drift_tables(*(replace(t, cosine=t.cosine + shift) for t in (tracks, dev)), rows, RESAMPLES)
    claims, paper = tables["claims"].set_index("id"), tables["thresholds"].set_index("level").loc["cosine 0.6"]
    assert paper["at step 1" if shift < 0 else "never"] == len(tracks.trials)
    for claim in ("drift.precedence", "drift.thresholds"):
        assert "dev quantile" in claims.reason[claim] and not claims["size"][claim]
    assert claims.verdict["drift.precedence"] == "supported" and "dev median" in drift_finding(tables)


@pytest.mark.parametrize(("p_below", "verdict"), [(0.5, "inconclusive"), (0.001, "contradicted")])
def test_at_a_dev_quantile_only_the_test_can_contradict(p_below, verdict):
    claims = judge({"drift.precedence": Estimate(0.2, 0.1, 0.3, 0.25, 20, 1 - p_below, p_below, label="dev")})
    assert claims.verdict[0] == "contradicted" and without_size(claims, "drift.precedence").verdict[0] == verdict


def test_a_threshold_that_varies_is_kept(planted):
    assert precedence_evidence(*planted[:2], RESAMPLES)[0]["drift.precedence"].label.startswith("cosine 0.6")


def test_trace_length_alone_does_not_make_the_metrics_agree():
    rng = np.random.default_rng(0)
    steps = rng.choice([2, 12], 200)
    times = trial_table([NONE] * 200, steps, **{m: rng.integers(1, steps + 1) for m in ("cosine", "euclidean")})
    assert plain_agreement(times, RESAMPLES).low > 0.2 > abs(agreement(times, RESAMPLES).value)


def test_beta_is_that_of_a_plain_logit_on_raw_predictors(planted):
    rows = before_the_choice(planted[2])
    formula = "y ~ drift + step + np.log(step) + tokens + entropy + frontier + C(topology)"
    fit = sm.Logit.from_formula(formula, rows.assign(y=rows.onset * 1)).fit(disp=0)
    assert coefficients(rows)["drift"].value == pytest.approx(fit.params["drift"] * rows.drift.std(ddof=0), abs=1e-5)


def test_copies_of_a_trial_do_not_narrow_the_interval(planted):
    rows = before_the_choice(planted[2])
    once, copied = (coefficients(table)["drift"] for table in (rows, pd.concat([rows] * 9)))
    assert copied.high - copied.low > 0.7 * (once.high - once.low)


def test_weighted_auc_is_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    scores, onset, graphs = rng.integers(0, 5, 80) * 1.0, rng.random(80) < 0.3, np.arange(80) % 10
    weights = rng.integers(0, 4, (3, 10))
    expected = [roc_auc_score(onset, scores, sample_weight=row[graphs]) for row in weights]
    assert weighted_auc(scores, onset, graphs, np.zeros(80), weights) == pytest.approx(expected)


def test_a_regression_that_cannot_be_fitted_says_why(planted):
    rows = before_the_choice(planted[2])
    assert "separate" in coefficients(rows.assign(drift=rows.onset * 1.0))["drift"].obstacle
    assert "drift" not in design(rows.assign(drift=rows.tokens / 1000))
    assert "does not vary" in aucs(rows.assign(drift=0.0), RESAMPLES)["gain"].obstacle
    assert "too few" in coefficients(rows[:40])["drift"].obstacle


def test_the_literal_form_is_fooled_by_the_confounds_and_ours_is_not(settings):
    ours, literal = (judge(e).set_index("id").verdict for e in simulate(np.random.default_rng(0), False, settings))
    assert (literal[["drift.precedence", "drift.reference", "drift.beta"]] == "supported").all()
    assert len(ours) == 6 and not ours.isin(["supported", "not measurable"]).any()


@pytest.mark.parametrize(("error", "reason"), [(NONE, "no trace has an error"), (1.0, "at step 1")])
@pytest.mark.slow
def test_nothing_to_time_is_not_measurable(planted, error, reason):
    tracks, dev, rows = planted
    tracks = replace(tracks, trials=tracks.trials.assign(error_step=error))
    rows = rows.assign(onset=False) if np.isnan(error) else rows[rows.step == 1].assign(onset=True)
    tables = drift_tables(tracks, dev, rows, RESAMPLES)
    claims = tables["claims"].set_index("id").drop("drift.euclidean")  # which needs no errors
    assert (claims.verdict == "not measurable").all() and reason in claims.reason["drift.precedence"]
    assert "nan" not in drift_finding(tables).lower()


@pytest.fixture
def replayed(tiny_model):
    return next(observations(open_run(tiny_model, profile="smoke", settings="dev_graphs=1"), "replay", "dev"))


def rewritten(observation, text):
    """The observation with another trace, of which only the text is read."""
    attempt = observation.attempt
    tokens = replace(attempt.tokens, text=attempt.tokens.text[: attempt.start] + text)
    return replace(observation, attempt=replace(attempt, mode="guided", tokens=tokens))


def test_rows_stop_at_the_first_error_and_mark_what_was_already_written(replayed):
    task, path = replayed.attempt.trial.task, replayed.attempt.trial.walk.path
    blocks = write_scratchpad(task, path).text.split("\n\n")
    for field, too_late in (("Visited", [True, True]), ("Frontier", [False, True]), ("Next", [False, False])):
        wrong = "\n".join(f"{field}: {path[0]}" if line.startswith(field) else line for line in blocks[2].split("\n"))
        seen = rewritten(replayed, "\n\n".join([*blocks[:2], wrong, *blocks[3:]]))
        rows = onset_rows(seen)
        assert rows.onset.tolist() == [False] * 4 + [True] * 2 and rows.too_late.tolist() == [False] * 4 + too_late
        assert track(seen).trials.error_step[0] == 3
    attention = state_attention(replayed)
    assert rows.query("query == 'next'").drift.tolist() == pytest.approx(attention[0] - attention[:3])
    assert track(replayed).curves("goal")[0, :5] == pytest.approx(
        replayed.cosine[-1, :, 1 + task.nodes.index(task.goal)]
    )


def test_no_whole_step_is_not_measurable(replayed):
    by_step = {name: getattr(replayed, name)[:0] for name in ("mass", "tokens", "entropy")}
    by_layer = {name: getattr(replayed, name)[:, :0] for name in ("cosine", "euclidean")}
    tracks, rows = read_trials([replace(rewritten(replayed, "Step 1\n"), **by_step, **by_layer)] * 2)
    tables = drift_tables(tracks, track(replayed), rows, RESAMPLES)
    assert (tables["claims"].verdict == "not measurable").all() and "nan" not in drift_finding(tables).lower()
