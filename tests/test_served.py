"""Models behind a server. The made-up ones have a known defect, and share no code with the book."""

import json
from itertools import count

import pytest
from chat_server import KEY, completion, serving, walker

from searcheval.api import autopsy, diagnose
from searcheval.errors import InputError
from searcheval.model.run import open_run
from searcheval.model.served.endpoint import Endpoint
from searcheval.store.results import Store
from searcheval.study.chapters import execute, executed_notebook
from searcheval.study.kernel import shared_kernel
from searcheval.tasks.repairs.faults import Block
from searcheval.tasks.repairs.turns import step_in, supplied_lines
from searcheval.tasks.task import Task
from searcheval.traversal.measures.trace_scores import trace_row
from searcheval.traversal.repairs.served import wording_table
from searcheval.traversal.trials import attempts, replayed_steps, trials

SHORTEST = {"objectives": "shortest"}


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch, lambda asked: completion(walker(asked))) as own:
        yield own


def free_rows(server, count=8, **settings):
    run = open_run("big", profile="smoke", endpoint=server.url, settings=SHORTEST | settings)
    return [trace_row(attempt) for attempt in attempts(run, "free", trials(run, "base", count))]


@pytest.mark.slow
@pytest.mark.parametrize("defect", ["map", "control"])
def test_the_autopsy_names_a_known_defect_and_pays_once(server, defect, tmp_path):
    server.otherwise = lambda asked: completion(walker(asked, defect))
    sizes = {"autopsy_errors": 12, "autopsy_walks": 18}  # half the walks are on a rung with nothing to remedy
    found = autopsy("big", profile="smoke", endpoint=server.url, settings=sizes)
    assert (found.cause, found.remedy, found.as_json()["recur"]) == (defect, defect, 1) and found.budget[defect] > 0.9
    asked = [body for _, _, body in server.seen]
    assert all(body["messages"][-1]["role"] == "user" and "logprobs" not in body for body in asked)
    again = autopsy("big", profile="smoke", endpoint=server.url, settings=sizes)
    assert again.budget == found.budget and len(server.seen) == len(asked)
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.slow
def test_the_four_chapters_run_and_are_drawn(server, command):
    report = diagnose("big", None, profile="smoke", endpoint=server.url, settings=SHORTEST)
    assert list(report.manifest["chapters"]) == ["autopsy", "behaviour", "regimes", "hybrid"]
    assert report.tables("behaviour")["traces"].optimal.all() and report.tables("behaviour")["replayed"].valid.all()
    solved = report.tables("regimes")["trials"].groupby("regime").solved.mean()
    assert solved["tree-of-thought"] == solved["self-consistency"] == 1
    assert set(report.tables("hybrid")["choices"].query("reading == 'text'").position) == {1}
    folder, sent = open_run("big", profile="smoke", endpoint=server.url, settings=SHORTEST).folder, len(server.seen)
    given = {"model": "big", "profile": "smoke", "settings": SHORTEST | {"endpoint": server.url}}
    with shared_kernel() as kernel:
        for page in (*(f"traversal/{name}" for name in report.manifest["chapters"]), "index"):
            execute(page, folder, given, kernel)
            assert "as served" in executed_notebook(folder, page).read_text()
    forecast = command("run", "--model", "big", "--endpoint", server.url, "--dry-run").output
    assert "requests" in forecast and "tokens written" in forecast and len(server.seen) == sent


def test_chapters_that_need_weights_say_so(server):
    with pytest.raises(InputError, match="rsa needs the model's weights"):
        diagnose("big", "rsa", endpoint=server.url)
    assert not server.seen


@pytest.mark.parametrize(
    "reply",
    [(400, "flagged"), completion(None, "content_filter"), completion("Step 1", "content_filter"), completion("")],
    ids=range(4),
)
def test_a_refusal_is_no_error_of_the_model(server, reply):
    free_rows(server, 1, batch_size=1)
    server.script = [reply] * (4 if reply[0] == 400 else 1)
    rows = free_rows(server, 3, batch_size=1)
    assert [(row["outcome"], row["optimal"], row["error"]) for row in rows[1:]] == [
        ("refused", None, None),
        ("optimal", 1, None),
    ]


@pytest.mark.parametrize("status", [400, 401, 404])
def test_a_server_that_refuses_everything_stops_the_run(server, status):
    server.otherwise = lambda asked: (status, f"no, {KEY}")
    with pytest.raises(InputError, match=f"HTTP {status}") as caught:
        free_rows(server)
    assert KEY not in str(caught.value)


def test_options_that_a_server_lacks_are_left_out(server, capsys):
    strict = {"model", "messages", "max_completion_tokens"}
    server.otherwise = lambda asked: completion(walker(asked)) if set(asked) == strict else (400, "unknown parameter")
    assert all(row["optimal"] for row in free_rows(server)) and len(server.seen) == 3 + 1 + 8
    assert "takes no temperature" in capsys.readouterr().err


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_thinking_is_kept_and_gets_room_and_a_cut_thought_is_censored(server, field):
    def thinker(asked):
        whole = asked["max_tokens"] > 1500
        message = {"content": walker(asked) if whole else None, field: "Next: Room 99, or perhaps not. Let me see"}
        return 200, json.dumps({"choices": [{"message": message, "finish_reason": "stop" if whole else "length"}]})

    server.otherwise = thinker
    assert all(row["optimal"] and "perhaps not" in row["text"] for row in free_rows(server))
    cut = free_rows(server, thinking="yes", thinking_tokens=50)
    assert {(row["outcome"], row["optimal"]) for row in cut} == {("out_of_tokens", None)}
    assert server.seen[-1][2]["chat_template_kwargs"]["enable_thinking"] is True


def test_two_models_under_one_name_are_not_mixed(server):
    def named(name):
        return lambda asked: (200, json.dumps(json.loads(completion(walker(asked))[1]) | {"model": name}))

    server.otherwise = named("first.gguf")
    free_rows(server, 2)
    server.otherwise = named("second.gguf")
    with pytest.raises(InputError, match="first.gguf.*second.gguf.*revision"):
        free_rows(server, 4, batch_size=1)
    assert len(free_rows(server, 4, revision="second")) == 4


LINE = Task(tuple("ABCDE"), tuple((u, v, 1) for u, v in zip("ABCD", "BCDE", strict=True)), start="A", goal="E")
ONE = "Step 1\nCurrent: A\nVisited: None\nFrontier: B\nNext: B\n\n"
TWO = "Step 2\nCurrent: B\nVisited: A\nFrontier: C\nNext: C\n\n"
THREE = "Step 3\nCurrent: C\nVisited: A, B\nFrontier: D\nNext: D"
RIGHT = Block("B", ("A",), ("C",), "C")


@pytest.mark.parametrize(
    ("supplied", "reply", "expected"),
    [
        (("Current", "Visited"), "Frontier: C\nNext: C\n\n" + THREE, RIGHT),
        (("Current", "Visited"), "**Frontier:** C\n**Next:** C", RIGHT),
        (("Current", "Visited"), "<think>Next: E</think>\nFrontier: C\nNext: C", RIGHT),
        (("Current",), "Visited: A\nFrontier: C\nNext: C", RIGHT),
        (("Current",), "Visited: D\nFrontier: C\nNext: C", Block("B", ("D",), ("C",), "C")),
        ((), TWO, RIGHT),
        ((), "Frontier: C\nNext: C", Block(None, None, ("C",), "C")),
        ((), ONE + TWO, RIGHT),
        ((), ONE, Block()),
        ((), ONE.replace("B", "D") + TWO, Block()),
        ((), "The path is A, B, C, D, E.", RIGHT),
        ((), "I cannot say.", Block()),
    ],
)  # fmt: skip
def test_a_step_is_read_however_the_reply_goes_on(supplied, reply, expected):
    assert step_in(LINE, ("A", "B"), supplied_lines(LINE, ("A", "B"), supplied), reply) == expected


def test_a_reply_may_repeat_a_step_or_take_another_best_path():
    assert step_in(LINE, ("A", "B", "C"), "", TWO + THREE) == Block("C", ("A", "B"), ("D",), "D")
    square = Task(tuple("ABCD"), (("A", "B", 1), ("B", "D", 1), ("A", "C", 1), ("C", "D", 1)), start="A", goal="D")
    assert step_in(square, ("A", "C"), "", ONE + TWO.replace("C\n", "D\n")) is None


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_a_draft_in_a_cut_thought_is_no_answer(server, opening):
    def thinker(asked):
        thought = opening + "Current: Room 1\nVisited: None\nFrontier: Room 9\nNext: Room 9\n" + "Wait, again.\n" * 9
        whole = asked["max_tokens"] > 1500
        return completion(f"{thought}</think>{walker(asked)}" if whole else thought, "stop" if whole else "length")

    server.otherwise = thinker
    run = open_run("big", profile="smoke", endpoint=server.url)
    (trial,) = trials(run, "long", 1)
    assert [step["next"] for step in replayed_steps(run, [trial])[0]] == list(trial.walk.path[1:])


def test_a_reply_that_breaks_off_for_no_stated_reason_is_censored(server):
    server.otherwise = lambda asked: completion(walker(asked)[:70], None)
    assert {row["outcome"] for row in free_rows(server)} == {"out_of_tokens"}


def test_an_endpoint_needs_a_models_name(server):
    with pytest.raises(InputError, match="give --model"):
        open_run(endpoint=server.url)


def test_a_server_that_rejects_only_the_seed_still_samples(server):
    server.otherwise = lambda asked: (400, "unknown parameter") if "seed" in asked else completion("yes")
    endpoint, asked = Endpoint(server.url, "big", Store.scratch()), [{"role": "user", "content": "?"}]
    for more in ({"temperature": 0}, {"temperature": 0.7, "seed": 1}):
        assert endpoint.reply(asked, "test", max_tokens=5, **more)["reply"] == "yes"
    assert server.seen[-1][2]["temperature"] == 0.7


def test_a_refusal_does_not_count_against_a_wording(server):
    turns = count()
    server.otherwise = lambda asked: (400, "filtered") if next(turns) % 4 == 3 else completion(walker(asked))
    table = wording_table(open_run("big", profile="smoke", endpoint=server.url, settings={"batch_size": 1}))
    assert next(turns) > 12 and table["goes_on"][0] == table["legal"][0] == 1
