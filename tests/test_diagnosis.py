from itertools import product
from random import Random

import numpy as np
import pandas as pd
import pytest

from searcheval.contents.claims import GUIDED, REPLAY
from searcheval.stats.estimates import Estimate, estimate_rate
from searcheval.stats.preconditions import Fact, fact_table
from searcheval.stats.verdicts import Ruling, judge
from searcheval.tasks.prompts import worked_example, write_scratchpad
from searcheval.tasks.task import Task
from searcheval.traversal.diagnosis_rule import (
    NO,
    SEARCH_INSIDE,
    SIGNS,
    UNTOLD,
    YES,
    diagnose,
    diagnose_signs,
    gap_ruling,
    read_signs,
)
from searcheval.traversal.measures.failure_modes import (
    ASTRAY,
    COLLAPSE,
    NEITHER,
    RETRIEVAL,
    failure_mode,
    mode_shares,
    modes_ruling,
)
from searcheval.traversal.reports.criteria_grading import ALL
from searcheval.traversal.reports.diagnosis_summary import diagnosis_paragraphs

CHANCE = {"plans": 0.4, "starts": 0.01, "reads": 0.15, "judges": 0.25}
FALL = Estimate(-0.5, -0.6, -0.4, 0.0, 40, 1.0, 1e-4)
GAIN = Estimate(0.3, 0.2, 0.4, 0.0, 40, 1e-4, 1.0)
# name -> the model's scores, and the pattern, place and verdict that they deserve. CAUSES has its budget's.
MODELS = {
    "searches": (
        {"solves": 0.9, "plans": 0.9, "records": 0.9, "attends": 0.9},
        ("procedural execution", "nowhere", "contradicted"),
    ),
    "right for no reason": (
        {"solves": 0.9, "plans": 0.9, "records": 0.1, "attends": 0.5},
        ("heuristic", "nowhere", "contradicted"),
    ),
    "the paper's": (
        {"solves": 0, "starts": 0.55, "judges": 0.75},
        ("competence-execution gap", "control", "supported"),
    ),
    "no plan": (
        {"solves": 0.2, "reads": 0.95, "judges": 0.8},
        ("competence-execution gap", "the algorithm", "contradicted"),
    ),
    "guesses": (
        {"solves": 0, "starts": 0, "reads": 0.15, "judges": 0.25},
        ("no competence", "the map", "contradicted"),
    ),
    "guesses, with a map inside": (
        {"solves": 0, "starts": 0, "reads": 0.15, "judges": 0.25, "adjacency": 0.9},
        ("no competence", "undecided", "contradicted"),
    ),
    "solves, and no probe finds how": (
        {"solves": 0.9, "plans": 0.9, "records": 0.9, "adjacency": 0.5, "attends": 0.5},
        ("undecided", "nowhere", "contradicted"),
    ),
    "errs for no known reason": (
        {"solves": 0, "starts": 0.55, "judges": 0.75},
        ("competence-execution gap", "undecided", "inconclusive"),
    ),
    "forgets": (
        {"solves": 0, "starts": 0.55, "judges": 0.75},
        ("competence-execution gap", "its state", "inconclusive"),
    ),
}
CAUSES = {"the paper's": "control", "no plan": "choice", "guesses": "map", "forgets": "state"}


def signs_of(scores, n, walks=True):
    def estimate(name, rate):
        rows = pd.DataFrame({"graph": range(n), "hit": np.arange(n) < round(rate * n)})
        return estimate_rate(rows, "hit", CHANCE.get(name, 0.5), 100)

    facts = fact_table(Fact(name, walks, "") for name in (GUIDED, REPLAY))
    return read_signs({k: estimate(k, v) if isinstance(v, float | int) else v for k, v in scores.items()}, (), facts)


@pytest.mark.parametrize("name", MODELS)
def test_each_outcome_on_evidence_that_deserves_it(name):
    scores, expected = MODELS[name]
    found = diagnose_signs(signs_of(scores, 100), CAUSES.get(name))
    assert (found.pattern, found.locus, gap_ruling(found, 100).verdict) == expected


@pytest.mark.parametrize("name", MODELS)
def test_too_few_graphs_decide_nothing(name):
    rates = {sign: rate for sign, rate in MODELS[name][0].items() if not SIGNS[sign].claim}
    found = diagnose_signs(signs_of(rates, 7))
    assert (found.pattern, found.locus, gap_ruling(found, 7).verdict) == ("undecided", "undecided", "not measurable")


def test_a_score_at_chance_on_a_dozen_graphs_is_not_incompetence():
    found = diagnose_signs(signs_of(MODELS["guesses"][0], 12))
    assert "solves" in found.no
    assert (found.pattern, found.locus, gap_ruling(found, 12).verdict) == ("undecided", "undecided", "inconclusive")


def test_perfect_chance_and_a_failed_control_tell_nothing():
    assert read_signs({"plans": Estimate(0.9, 0.8, 0.95, 1.0, 40)}).answer[0] == UNTOLD
    good = {"judges": Estimate(0.9, 0.8, 0.95, 0.25, 40)}
    assert [read_signs(good, doubted).answer[0] for doubted in ([], ["judges"])] == [YES, UNTOLD]
    assert read_signs({"ablation": GAIN}).answer[0] == UNTOLD


def test_a_silent_probe_never_counts_against_a_model():
    rng = Random(0)
    for _ in range(3000):
        answers = {name: rng.choice([YES, NO, UNTOLD]) for name in SIGNS}
        silent = {name: UNTOLD for name in SEARCH_INSIDE if answers[name] == NO}
        found, without = diagnose(answers), diagnose(answers | silent)
        assert (found.pattern, found.locus) == (without.pattern, without.locus)
        assert answers["solves"] != YES or found.locus == "nowhere"
        supported = gap_ruling(diagnose(answers, "control"), 40)
        assert supported.verdict != "supported" or supported.estimate.value == 1


def test_only_the_budget_blames_control():
    assert diagnose(dict.fromkeys(SIGNS, YES) | {"solves": NO}).locus == "undecided"
    assert diagnose({"solves": YES}, "control").locus == "control"


def test_a_contradicted_claim_is_not_called_unsettled():
    signs = signs_of({"solves": 1, "ablation": GAIN}, 40).assign(topology=ALL)
    said = diagnosis_paragraphs(signs, FREE).set_index("part").text["What could not be told"]
    assert "not found as the paper reports it: that its moves need" in said and "whether its moves" not in said


def test_a_model_that_does_not_walk_neither_shows_nor_refutes_a_need_for_heads():
    signs = signs_of({"solves": 1, "ablation": FALL}, 40, walks=False).assign(topology=ALL)
    said = diagnosis_paragraphs(signs, FREE).set_index("part").text["What could not be told"]
    assert list(signs.answer) == [YES, UNTOLD] and said.startswith("These data can carry no verdict on")


def test_a_misspelt_sign_is_refused():
    with pytest.raises(ValueError, match="solved"):
        diagnose({"solved": YES})


FREE = pd.DataFrame(
    {
        "optimal": [1, 0, 0, 0, np.nan],
        "error_step": [np.nan, 1, 4, np.nan, np.nan],
        "error": [None, "hallucinated_edge", "state_corruption", None, None],
        "failure_mode": ["", RETRIEVAL, COLLAPSE, NEITHER, ""],
        "why": ["", "writes code", "starts right, then errs", ASTRAY, ""],
    }
)


@pytest.mark.parametrize(("name", "n"), list(product(MODELS, (4, 100))))
@pytest.mark.slow
def test_the_summary_is_plain_and_opens_with_the_pattern(name, n):
    signs = signs_of(MODELS[name][0], n)
    parts = (
        diagnosis_paragraphs(pd.concat(signs.assign(topology=group) for group in (ALL, "tree")), FREE)
        .set_index("part")
        .text
    )
    assert parts.index[0] == "Diagnosis"
    assert diagnose_signs(signs).pattern in parts["Diagnosis"].lower().partition(".")[0]
    assert not set("".join(parts)) & set("*_`<>{}#\n") and "undefined" not in " ".join(parts)
    assert "1 of 5 trials (1 ran out" in parts["Where it fails"]
    assert "1 went wrong at step 1, 1 went wrong at a later step, and 1 took" in parts["Where it fails"]
    assert "probe" not in parts["The evidence"].partition("rule out")[2]


def test_a_model_outside_its_training_gets_no_diagnosis():
    signs = signs_of(MODELS["guesses"][0], 100).assign(topology=ALL)
    assert (
        diagnosis_paragraphs(signs, FREE, "it was not trained for this").text[0]
        == "Undecided, since it was not trained for this."
    )


ROOMS = [f"Room {number}" for number in range(1, 6)]
A, B, C, D, SIDE = ROOMS
TASK = Task(tuple(ROOMS), ((A, B, 1), (B, C, 1), (C, D, 1), (B, SIDE, 1)), start=A, goal=D)
RIGHT = write_scratchpad(TASK, (A, B, C, D)).text


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        (write_scratchpad(TASK, (A, B, D)).text, COLLAPSE),
        (RIGHT.partition("Step 3")[0], COLLAPSE),
        (RIGHT.partition("Step 3")[0] + "```python\ndef bfs(graph):", COLLAPSE),
        ("Here is how:\n```python\nfrom collections import deque\n", RETRIEVAL),
        ("Use breadth-first search: keep a queue, and mark what was seen.", RETRIEVAL),
        (worked_example(TASK).partition("Answer:\n")[2], RETRIEVAL),
        ("Step 1\nCurrent: Room 1\nVisited: None\nFrontier: Room 92, Room 94\nNext: Room 94\n", RETRIEVAL),
        ("By BFS, the shortest path is Room 1, Room 2, Room 4.", NEITHER),
        (write_scratchpad(TASK, (A, C, D)).text, NEITHER),
        (write_scratchpad(TASK, (A, B, SIDE)).text, NEITHER),
        (write_scratchpad(TASK, (A, B, SIDE, D)).text, NEITHER),  # the error only follows from the wrong turn
        ("It is important to define the class first.", NEITHER),
        ("", NEITHER),
    ],
)
def test_failure_modes(text, mode):
    assert failure_mode(TASK, text)[0] == mode


def test_an_example_that_was_not_shown_cannot_be_copied():
    assert failure_mode(TASK, worked_example(TASK).partition("Answer:\n")[2], example=False)[0] == NEITHER


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        ((30, 5, 5), "supported"),
        ((2, 33, 5), "supported"),
        ((10, 10, 20), "contradicted"),
        ((0, 0, 40), "contradicted"),
        ((22, 0, 18), "inconclusive"),
        ((7, 0, 0), "not measurable"),
        ((0, 0, 0), "not measurable"),
    ],
)
def test_one_mode_must_fit_most_failures(counts, verdict):
    modes = np.repeat([COLLAPSE, RETRIEVAL, NEITHER], counts)
    shares = mode_shares(pd.DataFrame({"graph": range(len(modes)), "failure_mode": modes}), 100)
    assert judge({"diagnosis.modes": modes_ruling(shares)}).verdict[0] == verdict


def test_a_ruling_is_for_rules_alone():
    with pytest.raises(ValueError, match="must be a Ruling"):
        judge({"diagnosis.gap": GAIN})
    with pytest.raises(ValueError, match="must be estimates"):
        judge({"rsa.alignment": Ruling("supported", "because")})
    with pytest.raises(ValueError, match="one of"):
        Ruling("true", "because")
