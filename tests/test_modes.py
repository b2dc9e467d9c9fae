"""The three modes and the behaviour chapter, end to end, on scripted models whose scores are known."""

import re

import pandas as pd
import pytest
import torch
from tiny import make_network, make_tokenizer

from searcheval.model.models import wrap_model
from searcheval.model.run import open_run
from searcheval.tasks.prompts import write_scratchpad
from searcheval.traversal.behaviour import behaviour_finding, behaviour_study
from searcheval.traversal.reports.behaviour_tables import behaviour_evidence
from searcheval.traversal.trials import attempts, replayed_steps, trials


class Scripted:
    """Stands in for the engine: after each prompt it prefers the tokens of that prompt's script."""

    route, tokens = "packed", 0

    def __init__(self, model, scripts):
        self.model, self.seen = model, []
        self.scripts = {
            t.walk.prompt.tokens.ids: model.tokenizer.extend(t.walk.prompt.tokens, s).ids for t, s in scripts
        }

    def worth_a_guess(self):
        return 0.1

    def answer(self, asks, donors=()):
        answers = []
        for _, ask in asks:
            self.seen.append(ask.ids)
            script = next(ids for prompt, ids in self.scripts.items() if ask.ids[: len(prompt)] == prompt)
            logits = torch.zeros(len(self.model.tokenizer.hf))
            logits[script[len(ask.ids)] if len(ask.ids) < len(script) else 2] = 20
            answers.append(ask.answer(logits))
        return answers


def correct(trial):
    return write_scratchpad(trial.task, trial.walk.path).text


def scripted_run(script, settings="", **options):
    tokenizer = make_tokenizer()
    model = wrap_model(make_network("llama", tokenizer), tokenizer, **options)
    run = open_run(model, profile="smoke", settings="token_factor=2;" + settings)
    model.engine = Scripted(model, [(t, script(t)) for suite in ("base", "long") for t in trials(run, suite)])
    return run


@pytest.mark.slow
def test_a_model_that_is_right_scores_full_marks_in_every_mode():
    tables = scripted_run(correct).study("behaviour", behaviour_study)
    assert set(tables["traces"].outcome) == {"optimal"} and set(tables["traces"]["mode"]) == {"free", "guided"}
    replayed = tables["replayed"]
    assert len(replayed) == 8 * 5 and replayed.valid.all() and replayed.frontier_right.all()
    assert replayed.p_valid_next.min() > 0.99
    verdicts = tables["claims"].set_index("id").verdict
    assert verdicts["behaviour.full_path"] == "contradicted" and verdicts["behaviour.prefix"] == "supported"
    assert verdicts["behaviour.errors_state"] == verdicts["behaviour.validity_falls"] == "not measurable"


@pytest.mark.slow
def test_a_model_that_stays_put_at_step_3_is_caught_there():
    def stays(trial):
        return correct(trial).replace(f"Next: {trial.walk.path[3]}\n", f"Next: {trial.walk.path[2]}\n")

    tables = scripted_run(stays).study("behaviour", behaviour_study)
    traces = tables["traces"]
    assert set(zip(traces.error, traces.error_step, traces.prefix3, strict=True)) == {("hallucinated_edge", 3, 0)}
    assert tables["replayed"].query("step <= 3").groupby("step").valid.mean().tolist() == [1, 1, 0]


@pytest.mark.parametrize("text", ["", "I cannot say.", "la " * 900])
@pytest.mark.slow
def test_a_model_with_no_readable_step_gives_verdicts_and_no_nan_in_a_sentence(text):
    tables = scripted_run(lambda trial: text).study("behaviour", behaviour_study)
    assert len(tables["claims"]) == 7
    assert not re.search(r"\bnan\b", behaviour_finding(tables) + " ".join(tables["claims"].reason), re.I)


def test_replay_never_shows_the_true_frontier_of_its_step():
    run = scripted_run(lambda trial: "")
    (trial,) = trials(run, "long")[1:2]
    steps = replayed_steps(run, [trial])[0]
    texts = [run.model.tokenizer.spell((), ids) for ids in run.model.engine.seen]
    for step, written in enumerate(steps, 1):
        listed = ", ".join(written["frontier"]) or "None"
        asked = [text for text in texts if re.search(rf"Step {step}\n.*\n.*\n.*\nNext:.*\Z", text)]
        assert asked and all(text.splitlines()[-2] == f"Frontier: {listed}" for text in asked)
    assert any(set(w["frontier"]) != set(trial.task.frontier(trial.walk.path[:t])) for t, w in enumerate(steps, 1))


def test_a_base_model_stops_after_the_path_line():
    run = scripted_run(lambda trial: correct(trial) + "Task Room 1 is connected to Room 2.")
    (attempt,) = attempts(run, "free", trials(run, "base")[:1])
    assert attempt.text == correct(attempt.trial) and not attempt.truncated


def test_a_thought_is_recorded_and_never_parsed():
    thought = (
        "Step 1\nCurrent: Room 99\nVisited: None\nFrontier: None\nNext: Room 98\nPath: Room 99, Room 98\n</think>\n"
    )
    run = scripted_run(lambda trial: thought + correct(trial), thinking=True)
    (attempt,) = attempts(run, "free", trials(run, "base")[:1])
    assert attempt.text.startswith("<think>") and attempt.score.outcome == "optimal"
    assert "</think>" in attempt.tokens.text[: attempt.step_ends[0]]
    assert run.model.describe()["thinking"] is True
    (replay,) = attempts(run, "replay", [attempt.trial])
    assert replay.tokens.text[: replay.start].rstrip().endswith("</think>")


def test_a_template_of_ones_own(tmp_path):
    (tmp_path / "own.txt").write_bytes(
        "Carte à suivre:\r\n{graph}\r\nFrom {start} to {goal}. {{go}}\r\n".encode("utf-16")
    )
    run = scripted_run(correct, f"template={tmp_path / 'own.txt'}")
    (attempt,) = attempts(run, "guided", trials(run, "base")[:1])
    assert "Carte à suivre:\n" in attempt.tokens.text and "{go}" in attempt.tokens.text
    assert attempt.score.outcome == "optimal"
    assert all(attempt.tokens.text[m.start : m.end] == m.node for m in attempt.mentions)


def test_a_wordy_trace_that_is_on_course_is_not_cut_off():
    run = scripted_run(
        lambda trial: correct(trial).replace("move.", "move, " + "very " * 8 + "much."), "token_factor=1"
    )
    (attempt,) = attempts(run, "free", trials(run, "base")[:1])
    assert len(attempt.tokens.ids) - len(attempt.trial.walk.prompt.tokens.ids) > attempt.trial.walk.budget
    assert attempt.score.outcome == "optimal"


def test_a_running_path_inside_a_step_does_not_stop_the_trace():
    def running(trial):
        return correct(trial).replace("Reason:", f"Path: {trial.walk.path[0]}, {trial.walk.path[1]}\nReason:", 1)

    run = scripted_run(running)
    (attempt,) = attempts(run, "free", trials(run, "base")[:1])
    assert attempt.text == running(attempt.trial)


def test_an_untrained_networks_garbage_is_a_failure(tiny_model):
    run = open_run(tiny_model, profile="smoke")
    cut = [attempt for attempt in attempts(run, "free", trials(run, "base")) if attempt.truncated]
    assert cut and not any(attempt.censored or attempt.score.outcome == "out_of_tokens" for attempt in cut)


def test_trials_that_ran_out_of_tokens_cannot_support_a_claim_of_failure():
    traces = pd.DataFrame({"graph": range(40), "optimal": [0.0] * 30 + [None] * 10, "prefix3": 0.0, "error": None})
    traces = traces.assign(mode="free", nodes=7, legal_optimal=0.5, label_prefix3=0.01)
    replayed = pd.DataFrame({"graph": [0], "step": 1, "valid": 1.0})
    found = behaviour_evidence(traces, replayed, 100)["behaviour.full_path"]
    assert (found.value, found.n) == (0, 30) and found.high > 0.25
