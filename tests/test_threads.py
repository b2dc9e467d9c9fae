"""Threads follow the load, and a batch holds a bounded number of tokens. No test here is timed."""

import subprocess
import sys

import pytest
import torch

from searcheval.model import programs
from searcheval.model.decoding import write
from searcheval.model.engine import threads
from searcheval.model.engine.threads import Threads, Usage
from searcheval.model.measures import model_key
from searcheval.model.models import load_model


@pytest.fixture
def machine(monkeypatch):
    "Gives the number of threads after two seconds in which other programs used `busy` of 8 cores."
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    state = {"threads": 4, "usage": Usage(0, 0, 8)}
    monkeypatch.setattr(torch, "get_num_threads", lambda: state["threads"])
    monkeypatch.setattr(torch, "set_num_threads", lambda count: state.update(threads=count))
    monkeypatch.setattr(threads, "usage", lambda: state["usage"])
    monkeypatch.setattr(threads, "_WINDOW", float("-inf"))
    follower = Threads(state["usage"])

    def after(busy):
        state["usage"] = Usage(state["usage"].clock + 2, state["usage"].others + 2 * busy, 8)
        follower.follow_load()
        return state["threads"]

    return after


def test_threads_give_way_and_come_back(machine):
    assert [machine(busy) for busy in (0, 3, 6, 8, 5.2, 0)] == [4, 4, 2, 1, 3, 4]


def test_a_number_that_the_user_sets_is_respected(machine, monkeypatch):
    assert machine(0) == 4
    torch.set_num_threads(2)
    assert [machine(busy) for busy in (0, 7, 0)] == [2, 1, 2]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert machine(8) == 2


def test_another_programs_work_is_seen():
    before = threads.usage()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: sum(range(9999))"], check=True)
    assert threads.usage().others - before.others > 0.2


def test_the_load_is_no_part_of_a_key(monkeypatch):
    model = load_model("control")
    before = model_key(model)(write)
    monkeypatch.setattr(threads, "_THREADS", Threads(Usage(1, 2, 3), 5, 6))
    assert model_key(model)(write) == before


def test_a_batch_with_little_room_holds_fewer_tokens_and_writes_the_same(monkeypatch):
    model = load_model("control")
    contexts = [model.tokenizer.encode(f"Room {n} is connected to Room {n + 1}. " * 6) for n in range(1, 13)]
    serve, held = programs._serve, []

    def watched(model, waiting, *rest):
        answers = serve(model, waiting, *rest)
        held.append(sum(map(len, waiting)))
        return answers

    def written():
        held.clear()
        return programs.drive(model, [write(model, context, 6) for context in contexts]), max(held)

    monkeypatch.setattr(programs, "_serve", watched)
    free, most = written()
    monkeypatch.setattr(programs, "batch_tokens", lambda *_: most // 3)
    bound, fewer = written()
    assert bound == free
    assert fewer <= most // 3
