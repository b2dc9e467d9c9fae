"""Every regime end to end on scripted models, and the rules that score them."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import networkx as nx
import pandas as pd
import pytest
import torch
from tiny import make_network

from searcheval.errors import InputError
from searcheval.model.models import wrap_model
from searcheval.model.run import open_run
from searcheval.stats.verdicts import judge
from searcheval.tasks.bfs_dfs import ORDERS, score_search, write_search
from searcheval.tasks.parsing.course import repeats_itself
from searcheval.tasks.planner import optimal_paths
from searcheval.tasks.prompts import write_scratchpad
from searcheval.tasks.regime_prompts import json_prompt, search_prompt, state_task, write_json, write_program
from searcheval.tasks.replies import Reply, mark
from searcheval.tasks.suites import make_suite
from searcheval.tasks.task import Task, relabel
from searcheval.traversal.asking import PROGRAM, Question, replies, self_consistency, standard_regimes
from searcheval.traversal.regimes import (
    ask_in,
    bounded_rate,
    regime_trials,
    regimes_evidence,
    regimes_finding,
    regimes_study,
    table_one,
)
from searcheval.traversal.trials import attempts, make_trial

SUITE = list(make_suite("base", 18, ["line", "tree", "clustered"]).values())
FORK = Task(tuple("ABCDE"), (("A", "B", 1), ("A", "C", 1), ("C", "D", 1), ("D", "E", 1)), "A", "E")


class Speaker:
    """Stands in for the engine. `script(task, prompt, said)` is the whole answer that it is in the middle of."""

    route, tokens = "packed", 0

    def __init__(self, model, trials, script):
        self.tokenizer, self.script, self.ahead, self.asked = model.tokenizer, script, {}, 0
        self.tasks = {state_task(trial.task, trial.phrasing): trial.task for trial in trials}

    def plan(self, ids):
        prompt, _, said = self.tokenizer.spell((), ids).partition("<|assistant|>\n")
        answer = self.script(next(task for text, task in self.tasks.items() if text in prompt), prompt, said)
        rest = self.tokenizer.backend.encode(answer[len(said) :], add_special_tokens=False).ids
        for token in [*(rest if answer.startswith(said) else ()), 2]:
            self.ahead[hash(ids)], ids = token, (*ids, token)

    def worth_a_guess(self):
        return 0.1

    def answer(self, asks, donors=()):
        answers, self.asked = [], self.asked + len(asks)
        for _, ask in asks:
            if hash(ask.ids) not in self.ahead:
                self.plan(ask.ids)
            logits = torch.zeros(self.tokenizer.backend.get_vocab_size())
            logits[self.ahead[hash(ask.ids)]] = 30
            answers.append(ask.answer(logits))
        return answers


@pytest.fixture
def speaking(tokenizer, monkeypatch):
    monkeypatch.setattr("searcheval.model.decoding.draft", lambda *_: ())  # a wrong guess would cost a new plan

    def make(script, settings="", of=None, context=4096):
        model = wrap_model(make_network("llama", tokenizer, max_position_embeddings=context), tokenizer)
        run = open_run(model, profile="smoke", settings="regime_graphs=1;token_factor=1.2;" + settings)
        of = [make_trial(run, "own", of)] if of else regime_trials(run)
        model.engine = Speaker(model, of, script)
        return run, of

    return make


def right(task, prompt, said=""):
    best = optimal_paths(task)[0]
    if check := re.search(r"Check: is (.*) the start.*yes or no:", said):
        path = tuple(check[1].split(", "))
        return said[: check.end()] + (" yes" if path == best[: len(path)] else " no")
    if order := re.search(r"(breadth|depth)-first", prompt):
        return write_search(task, order[1], best)
    if "Python" in prompt:
        return write_program(task)
    return write_json(task, best) if "JSON" in prompt else write_scratchpad(task, best).text


def astray(task, prompt, said=""):
    """Every move is to a node that is not there, and its program skips from the start to the end."""
    if "Python" in prompt:
        return f"```python\nprint({[task.start, optimal_paths(task)[0][-1]]})\n```\n"
    return re.sub(r'(Next: |"next": ")\w+ \w+', r"\1Room 77", right(task, prompt, said))


@pytest.mark.slow
def test_a_model_that_is_right_solves_every_graph_in_every_regime(speaking):
    run, _ = speaking(lambda *given: right(*given) + "And now some remarks.\n" * ("Check" not in given[2]))
    tables = run.study("regimes", regimes_study)
    marked = tables["trials"]
    assert marked.regime.nunique() == 9 and set(marked.band) == {"simple", "complex"}
    assert set(marked.outcome) == {"best path"} and marked.query("regime != @PROGRAM").prefix3.eq(1).all()
    assert not marked.text.str.contains("remarks").any()
    spent = marked.groupby("regime")[["read", "written"]].sum()
    one, voted = spent.loc["one-shot scratchpad"], spent.loc["self-consistency"]
    assert (voted.read, voted.written) == (one.read, one.written * run.settings.votes)
    assert table_one(tables)["solved, simple"].str.startswith("1/1").all() and "16 of 16" in regimes_finding(tables)


def test_a_model_that_is_wrong_fails_in_every_regime_and_is_stopped_there(speaking):
    run, of = speaking(astray, "branches=1")
    marked = ask_in(run, standard_regimes(run.settings), of)
    own = marked[marked.regime != "one-shot scratchpad"]
    assert marked.regime.nunique() == 9 and marked.query("regime != @PROGRAM").prefix3.eq(0).all()
    assert set(own.outcome) == {"illegal move"} and own.solved.eq(0).all()
    assert own.query("regime != @PROGRAM").stopped.all() and not own.text.str.contains("Step 2").any()


def test_without_the_early_stop_a_right_answer_counts_after_wrong_steps(speaking):
    run, of = speaking(astray, "stop_at_error=no;token_factor=2")
    marked = ask_in(run, {"BFS": standard_regimes(run.settings)["few-shot BFS"]}, of)
    assert marked.solved.eq(1).all() and marked.prefix3.eq(0).all() and not marked.stopped.any()


@pytest.mark.parametrize(("settings", "context"), [("token_factor=0.05", 4096), ("", 420)])
@pytest.mark.slow
def test_a_right_model_with_no_room_is_censored_and_never_failed(speaking, settings, context):
    run, of = speaking(right, settings, of=FORK, context=context)
    marked = ask_in(run, standard_regimes(run.settings), of)
    assert "out of tokens" in set(marked.outcome) <= {"out of tokens", "best path"} and not marked.solved.eq(0).any()


@pytest.mark.slow
def test_a_silent_model_gets_sentences_and_verdicts(speaking):
    run, _ = speaking(lambda *given: "")
    tables = run.study("regimes", regimes_study)
    assert set(tables["trials"].outcome) == {"no path"} and len(tables["claims"]) == 3
    assert not re.search(r"\bnan\b", regimes_finding(tables) + table_one(tables).to_string(), re.I)


@pytest.mark.parametrize(("liked", "path"), [("C", "A → C → D → E"), ("B", "A → B")])
def test_tree_of_thought_follows_the_models_own_scores(speaking, liked, path):
    def script(task, prompt, said):
        if check := re.search(r"Check: is A, (.).*yes or no:", said):
            return said[: check.end()] + (" yes" if check[1] == liked else " no")
        return write_scratchpad(task, "ACDE" if "Next: C" in said else "AB").text  # left alone, it takes the dead end

    run, of = speaking(script, of=FORK)
    assert ask_in(run, {"tree": standard_regimes(run.settings)["tree-of-thought"]}, of).path[0] == path


def test_the_behaviour_chapters_traces_are_not_written_twice(speaking):
    run, of = speaking(right)
    attempts(run, "free", of)
    asked = run.model.engine.asked
    marked = ask_in(run, {"one-shot scratchpad": None}, of)
    assert marked.solved.eq(1).all() and run.model.engine.asked == asked


def test_samples_differ_from_each_other_and_not_with_their_batch(tiny_model, tmp_path):
    texts = []
    for size in (1, 2):
        settings = f"regime_graphs=1;token_factor=0.05;batch_size={size};store={tmp_path / str(size)}"
        run = open_run(tiny_model, profile="smoke", settings=settings)
        found = replies(run, partial(self_consistency, votes=3), regime_trials(run))
        texts.append([sample.text for samples in found for sample in samples])
    assert texts[0] == texts[1] and len(set(texts[0])) == 6


@pytest.mark.slow
def test_the_manuals_regimes_run_as_written(speaking, monkeypatch):
    run, _ = speaking(lambda task, *_: f"Path: {', '.join(optimal_paths(task)[0])}")
    monkeypatch.setattr("searcheval.model.run.open_run", lambda: run)
    manual, scope = (Path(__file__).parents[1] / "docs" / "regimes.md").read_text(encoding="utf-8"), {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.S):
        exec(example, scope)
        assert "trials" not in scope or scope["trials"].solved.tolist() == [1, 1]
    assert scope["trials"].regime[0] == "second thoughts"
    tables = regimes_study(run, {"answer only": scope["answer_only"]})
    assert table_one(tables).regime.iloc[-1] == "answer only"
    with pytest.raises(InputError, match="already a regime"):
        regimes_study(run, {PROGRAM: scope["answer_only"]})
    with pytest.raises(InputError, match="must return a prompt"):
        ask_in(run, {"forgetful": lambda model, question: None})


def as_steps(order):
    return "".join(
        f"Current: {a} | Visited: None | Frontier: None | Next: {b}\n" for a, b in zip(order, order[1:], strict=False)
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_searches_of_networkx_are_in_turn_and_no_breadth_first_search_skips_a_level(seed):
    for task in SUITE:
        rng = Random(seed)
        graph = nx.Graph(rng.sample(list(task.graph.edges), len(task.edges)))
        breadth, depth = list(nx.bfs_tree(graph, task.start)), list(nx.dfs_preorder_nodes(graph, task.start))
        for order, nodes in (("breadth", breadth), ("depth", depth)):
            steps = score_search(task, order, as_steps(nodes)).steps
            assert len(steps) == len(nodes) - 1 and all(step.valid for step in steps)
        levels = [nx.shortest_path_length(graph, task.start, node) for node in depth]
        if levels != sorted(levels):
            assert not all(step.valid for step in score_search(task, "breadth", as_steps(depth)).steps)


def test_correct_answers_solve_every_objective_and_odd_labels():
    odd = relabel(FORK, ["New York, NY", "<b>x</b>", "007", "Zoë", "O'Hare"])
    weighted = replace(FORK, edges=(*FORK.edges, ("A", "E", 9)), directed=True)
    for task in [*SUITE[:9], odd, weighted, replace(FORK, goal="C")]:
        best = optimal_paths(task)[0]
        texts = {order: write_search(task, order, best) for order in ORDERS}
        assert all(score_search(task, order, text).outcome == "optimal" for order, text in texts.items())
        for rule, text in (texts | {"walk": write_json(task, best), "program": write_program(task)}).items():
            found = mark(task, [Reply("", text, rule)])[1]
            assert found.solved and found.prefix3 is (None if rule == "program" else True), (rule, text)


@pytest.mark.parametrize(
    ("old", "new", "error", "step"),
    [
        ("Frontier:", "**Queue:**", None, None),
        ("Current:", "Dequeue:", None, None),
        ("Next: C\n", "", None, None),
        ("Visited: A\n", "Visited: A, B, C\n", None, None),
        ("Next: C", "Next: E", "hallucinated_edge", 2),
        ("Next: C", "Next: A", "state_corruption", 2),
        ("Frontier: B, C", "Frontier: B", "state_corruption", 1),
        ("Next: B", "Next: B, C", "serialization", 1),
        ("Path: A, C, D, E", "", "premature_stop", 5),
        ("Path: A, C, D, E", "Path: A, B, C, D, E", "hallucinated_edge", 5),
    ],
)
def test_a_searchs_first_error(old, new, error, step):
    found = score_search(FORK, "breadth", write_search(FORK, "breadth", "ACDE").replace(old, new))
    assert (found.error, found.error_step) == (error, step)


@pytest.mark.parametrize("rule", ["walk", *ORDERS])
@pytest.mark.slow
def test_no_cut_of_a_correct_trace_is_a_failure(rule):
    task = SUITE[1]
    best = optimal_paths(task)[0]
    text = write_json(task, best) if rule == "walk" else write_search(task, rule, best)
    for end in range(0, len(text), 3):
        found = mark(task, [Reply("", text[:end], rule, "budget")])[1]
        assert found.solved is not False and found.prefix3 is not False, text[:end]


def test_worked_examples_share_no_label_with_the_task():
    for task in [*SUITE, relabel(FORK, ["Node W", "X", "y", "Room 91", "Z"])]:
        for prompt in (search_prompt(task, 0, "depth"), json_prompt(task, 0, 1), Question(task).scratchpad_prompt):
            used = set(re.findall(r"(?:Room|Node) (\w+)", prompt.partition("\nTask\n")[0]))
            assert used and not used & {node.split()[-1].upper() for node in task.nodes}


def test_votes():
    good, bad, silent, cut = (
        Reply("", "Path: A, C, D, E"),
        Reply("", "Path: A, E"),
        Reply("", "?"),
        Reply("", "St", ending="budget"),
    )
    cases = [([bad, good, good], True), ([good, bad, bad], False), ([silent, silent, good], True), ([bad, good], False)]
    cases += [([silent, silent], False), ([bad, bad, cut], False), ([bad, cut, cut], None), ([good, bad, cut], None)]
    stopped = Reply("", as_steps("AE"), ending="stopped")
    cases += [([good, stopped, stopped], True), ([stopped, stopped, good, good], True), ([stopped, good], False)]
    assert [mark(FORK, given)[1].solved for given, _ in cases] == [solved for _, solved in cases]


def test_backing_out_of_a_dead_end_is_not_an_illegal_move():
    found = [mark(FORK, [Reply("", as_steps("ABACDE") + end)])[1] for end in ("", "Path: A, C, D, E")]
    assert [(one.outcome, one.solved) for one in found] == [("backtracked", False), ("best path", True)]


def test_a_loop_is_told_from_a_list():
    assert repeats_itself("".join(f"{n}. Go to A.\n" for n in range(6))) and repeats_itself("Visited: " + "A, B, " * 30)
    assert not any(map(repeats_itself, ["", "\n", "1\n2\n3\n4\n5\n6\n7\n", write_search(SUITE[4], "breadth", "A")]))


def planted(graphs, **solved):
    names = ["zero-shot scratchpad", "words", "more", PROGRAM]
    rows = [(name, graph, solved.get(name[:4], 0.0)) for name in names for graph in range(graphs)]
    table = pd.DataFrame(rows, columns=["regime", "graph", "solved"]).astype({"solved": float})
    base = float("nan") if solved.get("zero", 0) is None else solved.get("zero", 0.0)
    table = table.assign(
        prefix3=table.solved,
        stopped=False,
        band="simple",
        legal_walker=0.5,
        zero_shot_solved=base,
        zero_shot_prefix3=base,
    )
    return judge(regimes_evidence(table, 2000)).verdict.tolist()


def test_verdicts_on_planted_regimes():
    assert planted(8) == ["inconclusive", "inconclusive", "inconclusive"]
    assert planted(60) == ["contradicted", "supported", "contradicted"]
    assert planted(20, word=1, more=1, prog=1) == ["supported", "contradicted", "supported"]
    assert planted(20, word=1, more=1, prog=1, zero=None) == ["inconclusive", "contradicted", "inconclusive"]
    assert planted(60, word=None)[1] == planted(7)[0] == "not measurable"


def test_censored_trials_widen_the_interval_and_leave_the_estimate():
    rows = pd.DataFrame({"graph": range(40), "solved": [0.0] * 30 + [None] * 10, "null": 0.0})
    found = bounded_rate(rows, "solved", "null", 100)
    assert (found.value, found.low) == (0, 0) and found.high == pytest.approx(0.402, abs=1e-3)  # Wilson's, for 10 of 40


@pytest.mark.parametrize(
    ("settings", "sizes"), [(None, (8, 4)), ("regime_graphs=3", (3, 4)), ("complex_graphs=9", (8, 9))]
)
def test_each_band_gets_its_number_of_graphs(tiny_model, settings, sizes):
    bands = [trial.columns()["band"] for trial in regime_trials(open_run(tiny_model, settings=settings))]
    assert (bands.count("simple"), bands.count("complex")) == sizes


@pytest.mark.parametrize("budgets", [1, 3])
def test_a_program_that_never_ends_is_censored_at_its_own_limit(speaking, budgets):
    endless = "```python\n" + "".join(f"v{n} = {n * n}\n" for n in range(300))
    run, of = speaking(lambda *_: endless, f"program_budgets={budgets};token_factor=0.5", of=FORK)
    (row,) = ask_in(run, {PROGRAM: standard_regimes(run.settings)[PROGRAM]}, of).itertuples()
    budget = round(0.5 * len(run.model.tokenizer.encode(write_program(FORK)).ids))
    assert (row.outcome, row.written) == ("out of tokens", budgets * budget)
