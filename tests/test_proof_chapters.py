"""The measures of the chapters on correctness and on word problems."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import torch
from tiny import make_network

from searcheval.dags.correctness import correctness_evidence
from searcheval.dags.gsm8k import POSITION, SHARED, problem_surface_scores
from searcheval.dags.measures.answering import Asking, adjusted_slope, answer_query, read_answer
from searcheval.model.programs import drive
from searcheval.stats.verdicts import judge
from searcheval.tasks.prompts import Text
from searcheval.tasks.proofs.dag import Proof


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<answer>true</answer>", True),
        ("So it fails.\n<ANSWER>\n**False**.", False),
        ("<answer> true </answer> or <answer> false </answer>\nSo: <answer> false </answer>", False),
        ("End with `<answer> true </answer>` or `<answer> false </answer>`.", None),
        ("<answer> true or false </answer>", None),
        ("<answer> true/false </answer>", None),
        ("<think>maybe <answer> true </answer>", None),
        ("<answer> unknown </answer>", None),
        ("<answer> truely", None),
        ("It is true.", None),
    ],
)
def test_only_a_tagged_answer_counts(text, answer):
    assert read_answer(text) is answer


def test_the_forced_answer_matches_plain_transformers_and_sampling_ignores_the_batch(tiny_model, tokenizer):
    jobs = [Asking("Rex is wet. Is he?", 6, seed) for seed in (0, 1)]
    first, second = drive(tiny_model, [answer_query(tiny_model, job) for job in jobs])
    assert drive(tiny_model, [answer_query(tiny_model, jobs[1])])[0]["text"] == second["text"] != first["text"]
    start, network, scores = (
        tiny_model.tokenizer.prompt(Text(jobs[0].text)).tokens.text,
        make_network("llama", tokenizer),
        [],
    )
    for word in ("true", "false"):
        ids = torch.tensor(tiny_model.tokenizer.encode(f"{start}<answer> {word}").ids)
        scores.append(network(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None]).sum().item())
    assert first["log_odds"] == pytest.approx(scores[0] - scores[1], abs=1e-3)


def simulated(rng, theories, effect=0.0):
    "Depth and the true answer move both outcome and score, and a theory's proofs go together."
    graph = np.repeat(np.arange(theories), 2)
    depth, truth = rng.integers(2, 6, len(graph)), rng.random(len(graph)) < 0.5
    right = rng.normal(size=theories)[graph] - 0.4 * (depth - 3.5) + truth - 0.5 + rng.normal(0, 0.5, len(graph)) > 0
    score = rng.normal(0, 0.2, theories)[graph] + rng.normal(0, 0.1, len(graph)) - 0.2 * depth + 0.3 * truth
    columns = {"graph": graph, "proof_depth": depth, "truth": truth, "right": 1.0 * right}
    return pd.DataFrame(columns | {"depth": score + effect * right})


def test_the_adjusted_difference_matches_a_regression_with_clustered_errors():
    table = simulated(np.random.default_rng(0), 150, effect=0.1)
    fitted = smf.ols("depth ~ right + C(proof_depth) * truth", table).fit(
        cov_type="cluster", cov_kwds={"groups": table.graph}
    )
    found = adjusted_slope(table, "right", "depth", 4000)
    assert found.value == pytest.approx(fitted.params["right"]) and found.n == 150
    assert [found.low, found.high] == pytest.approx(fitted.conf_int().loc["right"].tolist(), abs=0.01)


@pytest.mark.slow
def test_confounds_and_shared_theories_give_few_false_alarms():
    rng = np.random.default_rng(1)
    found = [adjusted_slope(simulated(rng, 16), "right", "depth", 300) for _ in range(150)]
    assert np.mean([min(own.p_above, own.p_below) <= 0.025 for own in found]) < 0.09
    assert np.mean([own.low > 0 or own.high < 0 for own in found]) < 0.1


@pytest.mark.parametrize("says", ["nothing", "always true"])
def test_answers_that_say_nothing_are_not_measurable(says):
    table = simulated(np.random.default_rng(2), 40)
    table["sampled"] = "incomplete" if says == "nothing" else np.where(table.truth, "correct", "incorrect")
    table["completed"] = table["sampled"]
    claim = judge({"dag.correctness": correctness_evidence(table, 300)}).iloc[0]
    assert claim.verdict == "not measurable" and np.isnan(claim.estimate)
    assert ("80 incomplete" in claim.reason) == (says == "nothing")


def test_the_surface_rules_solve_a_plain_chain_and_only_in_order():
    nodes = ("Al has 3.", "3*2=6", "6+1=7", "7*5=35")
    ordered = Proof("a", "a", "", "", "35", nodes, ((0, 1), (1, 2), (2, 3)))
    backwards = Proof("b", "b", "", "", "35", nodes[::-1], ((3, 2), (2, 1), (1, 0)))
    scores = problem_surface_scores([ordered, backwards]).set_index(["proof", "method", "metric"])["score"]
    assert scores["a", POSITION, "depth"] == 1 == -scores["b", POSITION, "depth"]
    assert scores["a", POSITION, "adjacency"] == scores["b", SHARED, "adjacency"] == 1
