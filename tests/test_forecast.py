"""A dry run against what the run then did. Its times are compared in the manual, and never here."""

import pytest

from searcheval.store.results import Store
from searcheval.store.settings import load_settings
from searcheval.store.upkeep import inventory
from searcheval.study.chapters import select_chapters, time_left
from searcheval.study.dry_run import forecast


@pytest.mark.slow
def test_trials_tokens_and_disk_are_within_a_factor_of_two(finished_run):
    done = inventory(Store(finished_run[0].parent / "store")).query("tokens > 0")
    written = sum(file.stat().st_size for file in finished_run[0].parent.rglob("*") if file.is_file())
    expected = forecast(load_settings(model="control", profile="smoke"), select_chapters(None), render=False)[0].sum()
    assert expected["trials"] == pytest.approx(len(done), rel=0.25)
    assert expected["tokens"] == pytest.approx(done["tokens"].sum(), rel=0.25)
    assert 0.5 < expected["bytes"] / written < 2


@pytest.mark.slow
def test_a_dry_run_loads_no_weights_and_leaves_nothing(command, tmp_path):
    done = command("run", "--model", "gpt2", "--dtype", "bfloat16", "--profile", "smoke", "--dry-run")
    assert done.exit_code == 0 and "Loading" not in done.stderr and not list(tmp_path.iterdir())
    assert all(word in done.stdout for word in ("trials", "tokens", "time", "dags/gsm8k", "memory", "Disk"))


def test_time_left_by_hand():
    assert time_left(120, [1, 3, 2, 10], done=2) == ", about 6 min left"
    assert time_left(0, [1, 3], done=0) == time_left(10, [1, 3], done=1) == ""
