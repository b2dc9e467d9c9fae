"""Sweeps: the queue by itself, and then a real scheduler with two worker processes, all on 127.0.0.1."""

import json
import os
import re
import subprocess
import time
from collections import Counter
from itertools import groupby
from pathlib import Path
from random import Random

import pandas as pd
import psutil
import pytest
from test_run import BIN, call

from searcheval.errors import InputError
from searcheval.model.run import open_run
from searcheval.store.folder import RunFolder
from searcheval.study.sweep.queue import TRIES, Cell, Queue
from searcheval.traversal.behaviour import behaviour_study

CELLS = [
    Cell(model, topology, Path(), ("behaviour", "rsa", "trust"), alone=("trust",))
    for model in "abc"
    for topology in "xy"
]


@pytest.mark.parametrize("seed", range(20))
def test_each_job_is_done_once_and_no_worker_returns_to_a_model(seed):
    random, queue, done = Random(seed), Queue(CELLS), []
    taken = {worker: [] for worker in "pqrst"[: 1 + seed % 5]}
    while queue.open_jobs():
        worker = random.choice(list(taken))
        if job := queue.running.get(worker):
            queue.finish(worker)
            done += [job] * (not job.assists)
        elif job := queue.take(worker):
            taken[worker].append(job)
            assert job.chapter != "index" or sum(other.cell == job.cell for other in done) == 3
            assert not (job.assists and job.chapter in ("index", "trust"))
    assert set(Counter(done).values()) == {1} and len(done) == 4 * len(CELLS)
    for jobs in taken.values():
        loads = [model for model, _ in groupby(job.cell.model for job in jobs if job.chapter != "index")]
        assert len(loads) == len(set(loads))


def test_a_job_that_kills_every_worker_fails_its_cell_alone():
    queue = Queue(CELLS[:2])
    for worker in map(str, range(TRIES)):
        assert not queue.failed and queue.take(worker).chapter == "behaviour"
        queue.lose(worker)
    assert list(queue.failed) == [CELLS[0]] and {job.cell for job in queue.open_jobs()} == {CELLS[1]}


def test_a_failing_assistant_fails_nothing():
    queue = Queue([Cell("a", "x", Path(), ("rsa",))])
    assert [queue.take(worker).assists for worker in "pq"] == [False, True]
    queue.finish("q", "out of memory")
    assert not queue.failed and queue.take("q") is None


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address and the two workers. They start elsewhere than the sweep, and without its variables."""
    announced, elsewhere = tmp_path / "scheduler.json", tmp_path / "elsewhere"
    elsewhere.mkdir()
    bare = {name: value for name, value in os.environ.items() if not name.startswith("SEARCHEVAL_")}
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0"]
    started = []
    for name, words in enumerate((["scheduler", "--port", "0"], worker, worker)):
        command = [BIN / "dask", *words, *local, "--scheduler-file", announced]
        with (tmp_path / f"{name}.log").open("w") as log:
            started.append(psutil.Popen(command, cwd=elsewhere, env=bare, stderr=log))
    while not (announced.exists() and announced.read_text().rstrip().endswith("\n}")):
        assert started[0].poll() is None, (tmp_path / "0.log").read_text()
        time.sleep(0.05)
    address = json.loads(announced.read_text())["address"]
    yield address, started[1:]
    for process in started:
        if process.poll() is None:
            process.kill()
        process.wait()


def same_tables(found, expected):
    assert set(found.manifest["chapters"]) == set(expected.manifest["chapters"])
    for chapter in expected.manifest["chapters"]:
        for name, table in expected.tables(chapter).items():
            pd.testing.assert_frame_equal(found.table(chapter, name), table, atol=1e-5)


SMOKE = ["--profile", "smoke", "--no-render"]


def test_a_sweep_outlives_a_worker_and_a_bad_model_and_matches_serial_runs(cluster, tmp_path):
    (address, workers), shared = cluster, [*SMOKE, "--chapters", "behaviour"]
    grid = ["--model", "./absent", "control", "--topology", "line", "tree", "--scheduler", address, "--out", "out"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "searcheval", "sweep", *grid, *shared], cwd=tmp_path, **pipes) as sweep:
        while len(list(tmp_path.glob("store/*/*.safetensors"))) < 8 or not all(w.children() for w in workers):
            assert sweep.poll() is None, sweep.stderr.read()
            time.sleep(0.05)
        orphans = workers[0].children()
        workers[0].kill()
        (kernel,) = psutil.Process(workers[1].pid).children()
        kernel.kill()  # as the system does when memory runs out
        printed, progress = sweep.communicate(timeout=600)
    assert sweep.returncode == 1 and progress.count("Lost the worker") == 2, progress
    assert printed.count("FAILED ./absent on ") == printed.count("FAILED") == 2 and "is not a folder" in printed
    assert (tmp_path / "2.log").read_text().count("Loading") in (1, 2)  # once a kernel, for all its runs
    assert all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in orphans)

    claims = pd.read_csv(tmp_path / "out" / "claims.csv")
    for topology in ("line", "tree"):
        serial = open_run("control", topology=topology, profile="smoke", settings={"store": tmp_path / "other"})
        serial.study("behaviour", behaviour_study)
        expected = serial.folder.path
        same_tables(RunFolder(tmp_path / "out" / expected.name), RunFolder(expected))
        assert (tmp_path / "out" / expected.name / "notebooks" / "index.ipynb").exists()
        verdicts = claims[claims.topology == topology].verdict
        assert verdicts.tolist() == pd.read_csv(expected / "claims.csv").verdict.tolist()


def test_one_chapter_splits_its_trials_over_a_local_cluster(tmp_path):
    sizes = ["--set", "batch_size=2", "--set", "graphs=24", "--chapters", "behaviour", "--device", "cpu"]
    sizes += ["--workers", "2"]
    with_bars = {name: value for name, value in os.environ.items() if name != "TQDM_DISABLE"}
    done = call("searcheval", "sweep", "--model", "control", "--topology", "all", *SMOKE, *sizes, env=with_bars)
    assert done.returncode == 0 and "behaviour.prefix" in done.stdout, done.stderr
    assert re.search(r"traces: \d+%, .* left", done.stderr)
    assert done.stderr.count("Loading") == 2  # weights load only in a process that has trials to compute
    (stored,) = json.loads(call("searcheval", "store", "list", "--json").stdout)
    assert stored["results"] == 24 + 24 + 8


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--topology", "line", "ring"], "ring"),
        (["--device", "gpu"], "unknown device"),
        (["--scheduler", "nonsense://127.0.0.1"], "no Dask scheduler"),
        (["--scheduler", "nonsense://127.0.0.1", "--workers", "2"], "--workers"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_starts(arguments, words, command, tmp_path):
    with pytest.raises(InputError, match=words):
        command("sweep", "--model", "control", *arguments)
    assert not list(tmp_path.glob("runs/*"))
