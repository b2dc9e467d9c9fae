"""Every contestant gives the same numbers. No test here looks at a time."""

import json
import time

import numpy as np
import pytest
from chat_server import serving

from searcheval.errors import InputError
from searcheval.model.run import model_of
from searcheval.store.settings import load_settings
from searcheval.study.bench.agreement import difference
from searcheval.study.bench.race import DRAFTS, PEERS, Lap, lap, race
from searcheval.study.bench.report import report
from searcheval.study.bench.server import server_seconds
from searcheval.study.bench.shares import seconds_by_part
from searcheval.study.bench.workloads import WORKLOADS


@pytest.mark.parametrize("name", [name for name in WORKLOADS if name != "large"])
def test_all_contestants_agree(name):
    record = race(load_settings(model="control"), name, share=0.08, run=lap)
    assert set(record["seconds"]) == {"searcheval", *PEERS} and record["agree"], record["difference"]
    assert 0 < record["stored_share"] < 1


def test_drafts_change_a_peers_passes_and_none_of_its_numbers():
    settings = load_settings(model="control")
    trials = WORKLOADS["traversal"].make(model_of(settings), 3)
    plain, drafted = (lap(settings, "transformers", "trace", trials, drafts) for drafts in (0, DRAFTS[-1]))
    assert drafted.tokens > plain.tokens and difference(drafted.arrays, plain.arrays) < 1e-4


def test_in_fewer_bits_a_trace_is_compared_until_its_tokens_part():
    expected = {"tokens": np.zeros((2, 20), int), "states": np.ones((2, 2, 3))}  # tokens 8 and 17 are read
    found = {name: values.copy() for name, values in expected.items()}
    found["tokens"][0, 12], found["states"][0, 1], found["states"][1, 1] = 1, 9, 1.5
    assert difference(found, expected, exact=False) == 0.5 and difference(found, expected) == 1
    found["tokens"][:, 3] = 1
    assert difference(found, expected, exact=False) == 1


def test_a_server_is_given_the_same_prompts_and_scaled_by_what_it_wrote(monkeypatch):
    lines = [line for (line,) in WORKLOADS["decoding"].make(model_of(load_settings(model="control")), 3)]
    reply = {"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}], "usage": {"completion_tokens": 50}}
    with serving(monkeypatch, lambda _: (200, json.dumps(reply))) as server:
        assert server_seconds(server.url, "any", lines)[1] == 50 / 200
    sent = {asked["messages"][0]["content"] for _, _, asked in server.seen[1:]}
    assert len(sent) == 3 and all(any(text in line.context.text for text in sent) for line in lines)


def test_a_contestant_with_other_numbers_is_caught():
    def one_is_off(settings, who, kind, trials, drafts):
        found = lap(settings, who, kind, trials)
        found.arrays["states"][-1, -1] *= 1.01 if who == "transformers" else 1
        return Lap(found.arrays, 1.0, 0, 0)

    record = race(load_settings(model="control"), "dags", ["paper", "transformers"], share=0.02, run=one_is_off)
    assert not record["agree"] and record["difference"]["paper"] < 1e-4
    assert " NO" in report({"model": "", "dtype": "", "device": "", "threads": 1, "workloads": [record]})
    tokens = {"tokens": np.array([1])}
    assert difference(tokens | {"states": np.full((1, 2), np.nan)}, tokens | {"states": np.ones((1, 2))}) == 1
    assert difference({"tokens": np.array([1, 2])}, {"tokens": np.array([1, 3])}) == 1


def test_steering_changes_the_tokens_that_are_compared():
    settings = load_settings(model="control")
    trials = WORKLOADS["interventions"].make(model_of(settings), 1)
    by_scale = lap(settings, "searcheval", "steer", trials).arrays["tokens"].reshape(4, 6, -1)
    assert (by_scale[:, 0] != by_scale[:, -1]).any()


def test_the_command_prints_json(command):
    options = ["--model", "control", "--only", "dags", "--peer", "paper", "--share", "0.02"]
    done = command("bench", "--json", *options)
    (record,) = json.loads(done.stdout)["workloads"]
    assert done.exit_code == 0 and record["name"] == "dags" and list(record["seconds"]) == ["searcheval", "paper"]
    with pytest.raises(InputError, match="'node'; choose from traversal, nodes"):
        command("bench", "--only", "node")


def test_the_profile_gives_time_to_the_part_that_spent_it():
    def _attend():
        time.sleep(0.05)

    with seconds_by_part(0.005) as seconds:
        _attend()
    assert seconds["attention"] > 0 == seconds["matrix products"]
