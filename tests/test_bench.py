"""Every contestant gives the same numbers. No test here looks at a time."""

import json

import numpy as np
import pytest

from searcheval.errors import InputError
from searcheval.model.run import model_of
from searcheval.store.settings import load_settings
from searcheval.study.bench.race import PEERS, Lap, difference, lap, race, report
from searcheval.study.bench.workloads import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
def test_all_contestants_agree(name):
    record = race(load_settings(model="control"), name, share=0.08, run=lap)
    assert set(record["seconds"]) == {"searcheval", *PEERS} and record["agree"], record["difference"]
    assert 0 < record["stored_share"] < 1


def test_a_contestant_with_other_numbers_is_caught():
    def one_is_off(settings, who, kind, trials):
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
