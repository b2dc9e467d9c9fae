"""DAGs from an OpenAI-compatible endpoint, against a server of our own on the loopback address."""

import json

import pytest
from chat_server import KEY, completion, serving

from searcheval.dags.measures.labelling import Labeller
from searcheval.errors import InputError
from searcheval.store.results import Store
from searcheval.tasks.proofs.proof_records import Skips
from searcheval.tasks.proofs.proof_sets import problem_splits
from searcheval.tasks.proofs.word_problems import Problem, generated_problem

PROBLEM = Problem("1", "1", "Ana has 3 pears and buys 4. How many has she?", "3+4=<<3+4=7>>7\n#### 7")


def dag(edges=((0, 1), (1, 2)), answer="7"):
    return completion(json.dumps({"nodes": ["A fact.", "A step.", f"It is {answer}."], "edges": edges}))


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch, lambda asked: dag(answer=asked["messages"][0]["content"].rpartition("#### ")[2])) as own:
        yield own


@pytest.fixture
def label(server, tmp_path):
    def one(*script, **options):
        server.script, skips = list(script), Skips()
        (found,) = Labeller(server.url, "big", Store(tmp_path), **{"pause": 0} | options)([[PROBLEM]], skips)
        return found, skips.counts

    return one


def test_a_reply_is_marked_and_asked_for_once(server, label):
    (proof,), _ = label()
    assert (proof.origin, proof.depth, proof.theory) == ("model-labelled", 2, PROBLEM.question)
    assert label()[0] == [proof]
    ((path, authorization, asked),) = server.seen
    assert (path, authorization, asked["model"]) == ("/v1/chat/completions", f"Bearer {KEY}", "big")


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (completion('{"nodes": ["a", '), "not valid JSON"),
        (completion("I would rather not."), "no JSON object"),
        (completion('{"nodes": 3}'), "must be lists"),
        (dag([(0, 1), (1, 0), (1, 2)]), "cycle"),
        (dag([(0, 1), (0, 2)]), "one sink"),
        (dag([(1, 2), (2, 3)]), "does not exist"),
        (dag(answer="17"), "final answer"),
    ],
)
def test_a_bad_reply_is_sent_back_once_and_then_counted(server, label, reply, fault):
    found, skipped = label(reply, reply)
    assert not found and fault in next(iter(skipped)) and fault in server.seen[1][2]["messages"][-1]["content"]
    assert label() == ([], skipped) and len(server.seen) == 2


def test_a_corrected_reply_is_used(label):
    assert len(label(dag([(0, 0)]))[0]) == 1


def test_passing_failures_are_tried_again(server, label, monkeypatch):
    waits = []
    monkeypatch.setattr("tenacity.nap.time.sleep", waits.append)
    limited = [(429, "slow down", ("Retry-After", seconds)) for seconds in ("7", "99999")]
    assert label(*limited, (503, ""), (200, "<html>"), "drop", pause=1)[0]
    assert waits == [7, 60, 4, 8, 16] and len(server.seen) == 6


@pytest.mark.parametrize(
    ("reply", "cause"),
    [("hang", "no reply in 0.2 s"), ((429, "quota"), "HTTP 429"), ((200, "x" * 2**21), "over")],
    ids=range(3),
)
def test_a_lasting_failure_stops_the_run_and_is_not_kept(label, reply, cause):
    with pytest.raises(InputError, match=f"2 tries.*{cause}.*resume"):
        label(reply, reply, attempts=2, timeout=0.2 if reply == "hang" else 60)
    assert label()[0]


@pytest.mark.parametrize(
    "reply",
    [
        completion(None, "error"),
        completion('{"nodes": [', "error"),
        completion("", "abort"),
        completion("{", error="x"),
    ],
    ids=range(4),
)
def test_a_completion_that_failed_is_tried_again_and_is_not_kept(server, label, reply):
    with pytest.raises(InputError, match="2 tries.*reply failed.*resume"):
        label(reply, reply, attempts=2)
    assert label(reply)[0]


@pytest.mark.parametrize(
    ("content", "ending"), [(None, "stop"), ("", "length"), (None, "content_filter"), ('{"nodes": ["a', "length")]
)
def test_a_reply_that_is_withheld_or_cut_is_named_and_is_not_kept(label, content, ending):
    with pytest.raises(InputError, match=f"finish_reason '{ending}'"):
        label(completion(content, ending))
    assert label()[0]


def test_a_whole_dag_is_used_though_it_is_in_parts_or_the_rest_is_cut(label):
    whole = json.loads(dag()[1])["choices"][0]["message"]["content"]
    assert label(*[completion([{"type": "text", "text": whole + " As you can"}], "length")] * 2)[0]


def test_an_empty_reply_in_the_store_is_asked_for_again(server, label, tmp_path):
    label()
    for path in (store := Store(tmp_path)).files():
        store.put(path.stem, {"reply": ""})
    assert label()[0] and [len(asked["messages"]) for _, _, asked in server.seen] == [1, 1]


def test_the_key_is_never_shown_or_stored(server, label, tmp_path):
    with pytest.raises(InputError, match="401.*SEARCHEVAL_API_KEY") as caught:
        label((401, f"bad key {KEY}"))
    assert KEY not in str(caught.value) and len(server.seen) == 1
    label(completion(f"Your key is {KEY}"))
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_another_services_key_is_not_sent_and_redirects_are_not_followed(server, label, monkeypatch):
    monkeypatch.delenv("SEARCHEVAL_API_KEY")
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Token: {KEY}")
    with pytest.raises(InputError, match="307"):
        label((307, "", ("Location", f"{server.url}/elsewhere")))
    assert [authorization for _, authorization, _ in server.seen] == [None] and KEY not in str(server.headers)


def test_a_stopped_run_resumes_where_it_was(server, tmp_path):
    labeller, answer = Labeller(server.url, "big", Store(tmp_path), attempts=1), server.otherwise
    server.otherwise = lambda asked: answer(asked) if len(server.seen) <= 8 else (500, "")
    with pytest.raises(InputError, match="resume"):
        problem_splits([], 24, 0, 2, labeller)
    server.otherwise, server.seen = answer, []
    splits = problem_splits([], 24, 0, 2, labeller)
    assert len(server.seen) == 24 - 8 and [proof.id for proof in splits.test] == [
        f"generated-test-{n}" for n in range(6)
    ]


@pytest.mark.parametrize("status", [400, 413, 422])
@pytest.mark.parametrize("name", ["generated-train-0", "generated-dev-0"])
@pytest.mark.slow
def test_one_refused_problem_is_counted_and_blocks_no_run(server, tmp_path, status, name):
    question, answer = generated_problem(name, 0, 2).question, server.otherwise
    server.otherwise = lambda asked: (status, "no") if question in asked["messages"][0]["content"] else answer(asked)
    first, again = (problem_splits([], 16, 0, 2, Labeller(server.url, "big", Store(tmp_path))) for _ in range(2))
    assert first == again and first.skipped == {"the endpoint refused the problem": 1}
    assert len(first.train + first.dev + first.test) == 15


@pytest.mark.parametrize("answered", [0, 8])
def test_an_endpoint_that_refuses_everything_stops_the_run(server, tmp_path, answered):
    answer = server.otherwise
    server.otherwise = lambda asked: answer(asked) if len(server.seen) <= answered else (400, "no credit")
    with pytest.raises(InputError, match="HTTP 400.*no credit"):
        problem_splits([], 32 if answered else 8, 0, 2, Labeller(server.url, "big", Store(tmp_path)))


def test_the_chapter_says_who_made_its_dags(server):
    from searcheval.dags.gsm8k import run_problems  # only this test needs torch
    from searcheval.model.run import open_run

    settings = [f"endpoint={server.url}", "endpoint_model=big", "word_problems=8", "sink_depth=2"]
    source = run_problems(open_run("control", profile="smoke", settings=settings)).source
    assert "are model-labelled" in source and "big" in source and "not GSM8K" in source


def test_an_unusable_address_is_refused_before_any_request(server, tmp_path):
    secret = server.url.replace("//", "//me:secret@")
    for url, model, cause in [
        (secret, "big", "no password"),
        (server.url[7:], "big", "http or"),
        ("http://[", "big", "http or"),
    ]:
        with pytest.raises(InputError, match=cause) as caught:
            Labeller(url, model, Store(tmp_path))
        assert "secret" not in str(caught.value)
    assert not server.seen
