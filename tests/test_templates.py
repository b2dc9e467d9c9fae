"""Chat templates that print the date, or that always open a thought."""

from datetime import datetime

import pytest
from tiny import CHAT, make_network, make_tokenizer

from searcheval.dags.measures.answering import answer_table
from searcheval.dags.measures.fitting import run_splits
from searcheval.model.models import load_model, wrap_model
from searcheval.model.modes import answer_start
from searcheval.model.run import Run, open_run
from searcheval.traversal.asking import question_of
from searcheval.traversal.trials import trials

DATED = """  {% if strftime_now is defined %}{% set today = strftime_now("%d %B %Y") %}{% endif %}
Today Date: {{ today }}, year {{ strftime_now("%Y-%m-%d")[:4] | int - 2000 }}
"""


def run_with(template, folder):
    tokenizer = make_tokenizer()
    tokenizer.chat_template = template
    make_network("llama", tokenizer, max_position_embeddings=8192).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    run = open_run(folder, profile="smoke")
    run.study("empty", lambda _: {})
    return run


def test_a_template_is_given_the_same_date_every_day(tmp_path, monkeypatch):
    run = run_with(DATED + CHAT, tmp_path / "model")
    before = trials(run, "base")[0].walk.prompt

    class Later(datetime):
        now = classmethod(lambda cls: datetime(2099, 5, 6))

    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Later)
    assert (
        trials(run, "base")[0].walk.prompt == before and "Today Date: 01 January 2026, year 26\n" in before.tokens.text
    )
    assert " Today" not in before.tokens.text
    assert run.folder.manifest["model"]["date"] == "2026-01-01"


def test_a_plain_template_has_no_date_and_no_thought(tiny_folder):
    described = load_model(tiny_folder).describe()
    assert not described["date"] and described["thinking"] is False


def test_a_template_that_is_replaced_after_wrapping_is_another_model():
    tokenizer = make_tokenizer()
    model = wrap_model(make_network("llama", tokenizer), tokenizer)
    before, tokenizer.chat_template = model.identity(), "Be brief. " + CHAT
    assert model.identity() != before


@pytest.mark.parametrize(("tag", "end"), [("<think>", "</think>"), ("<thought>", "</thought>")])
def test_a_template_that_always_opens_a_thought_gets_the_budget_for_one(tmp_path, monkeypatch, tag, end):
    run = run_with(CHAT + tag + "\n", tmp_path / "model")
    trial, extra = trials(run, "base")[0], run.settings.thinking_tokens
    assert not run.settings.thinking and run.folder.manifest["model"]["thinking"] is True
    assert trial.walk.budget > extra == question_of(run, trial).thinking_tokens
    assert answer_start(run.model, trial.walk.prompt).text.rstrip().endswith(end)

    asked = []
    answer = {"text": "", "log_odds": 0, "said": None}
    monkeypatch.setattr(Run, "measure", lambda _, __, jobs, label: asked.extend(jobs) or [answer])
    answer_table(run, run_splits(run).test[:1])
    assert asked[0].budget == run.settings.answer_tokens + extra
