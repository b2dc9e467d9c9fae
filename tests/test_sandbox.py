"""The sandbox against CPython on programs of our own, and on programs that must fail."""

import contextlib
import io
import threading
from random import Random

import nbclient
import nbformat
import psutil
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from textbook import PLAIN, PROGRAMS

from searcheval.errors import InputError
from searcheval.tasks.replies import Reply, mark, program_is_whole
from searcheval.tasks.sandbox import Limits, run_program
from searcheval.tasks.task import Task

RING = Task(tuple("ABCDEFG"), tuple((u, v, 1) for u, v in ("AB", "AC", "BD", "CE", "DG", "EF", "FG")), "A", "F")


def in_cpython(source):
    """Only for the programs written in these tests."""
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        exec(source.replace("sys.setrecursionlimit", "str"), {"__name__": "__main__", "exit": lambda: None})
    return printed.getvalue()


def marked(text, ending="end"):
    return mark(RING, [Reply("", text, "program", ending)])[1]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_textbook_program_prints_what_it_does_in_cpython(name):
    source = (
        PLAIN + PROGRAMS[name]
        if "__future__" not in PROGRAMS[name]
        else PROGRAMS[name].replace("\nGraph", PLAIN + "Graph")
    )
    ran = run_program(source)
    assert (ran.status, ran.detail, ran.printed) == ("finished", "", in_cpython(source))
    assert marked(f"Sure!\n\n```python\n{source}```\n\nThis is BFS.").path == tuple("ACEF")


def test_enumerate_sees_what_is_appended_meanwhile():
    source = "q = [1]\nfor i, x in enumerate(q, start=1):\n    if x < 4:\n        q.append(x + 1)\n    print(i, x)\n"
    source += "print(list(enumerate('ab')), dict(enumerate({5: 0})), [i for i, _ in enumerate(zip(q, q), 2)])"
    assert run_program(source).printed == in_cpython(source)


@pytest.mark.slow
def test_a_fenced_loop_is_a_program():
    assert marked("```python\nwhile True: pass\n```").outcome == "limit hit"


def test_the_heap_breaks_ties_as_cpython_does():
    rng = Random(0)
    moves = [(rng.choice(["heappush", "heappushpop", "heapreplace"]), rng.randrange(4), i) for i in range(200)]
    source = (
        "import heapq\nclass Item:\n    def __init__(self, key, name): self.key, self.name = key, name\n"
        "    def __lt__(self, other): return self.key < other.key\n"
        "heap = [Item(9 - i, -i) for i in range(9)]\nheapq.heapify(heap)\n"
        + "".join(f"heapq.{move}(heap, Item({key}, {name}))\n" for move, key, name in moves)
        + "print([heapq.heappop(heap).name for _ in range(len(heap))], heapq.nlargest(2, [1, 3, 2]))"
    )
    assert run_program(source).printed == in_cpython(source)


FAILURES = {
    "error": [
        "x = = 1",
        "return 3",
        "import sys\nsys.exit(1)",
        "print(bfs(graph))",
        "[].get(1)",
        "{}['A']",
        "(1, 2)[0] = 3",
        "1 < 'a'",
        "import shortest_paths",
        "from collections import heapq",
        "import heapq\nheapq.push([], 1)",
        "import heapq\nheapq.heappop([])",
        "import heapq\nh = [(1, {})]\nheapq.heappush(h, (1, {2: 3}))",
        "class A: pass\nA().walk()",
        "raise ValueError('no path')",
        "print('\0\ud800'",
    ],
    "unsupported": [
        "import networkx as nx\nnx.Graph()",
        "import numpy as np\nnp.zeros(3)",
        "def walk():\n    yield 1\nlist(walk())",
        "from collections import OrderedDict\nOrderedDict()",
        "import sys\nsys.stdout.write('A')",
        "class Stuck(Exception): pass",
        "class A:\n    @property\n    def x(self): return 1",
        "class A: pass\nclass B(A):\n    def __init__(self): super().__init__()\nB()",
        "class A:\n    def __lt__(self, other): return True\nsorted([A(), A()])",
        "from dataclasses import dataclass\n@dataclass(order=True)\nclass A:\n    x: int",
        "from typing import TypeVar\nT = TypeVar('T')",
    ],
    "denied": [
        "input()",
        "import sys\nsys.stdin.read()",
        "import os\nprint(os.environ)",
        "import os\nprint(os.getenv('HOME'))",
        "import os\nos.system",
        "import subprocess\nsubprocess.run",
        "import socket\nsocket.socket",
    ],
    "limit": [
        "while True: pass",
        "while True:\n    try:\n        while True: pass\n    except BaseException: pass",
        "import time\nwhile True: time.sleep(60)",
        "a = []\nwhile True: a.append('x' * 100_000)",
        "10 ** 10 ** 10",
        "while True: print('A -> B')",
        "import sys\nsys.setrecursionlimit(10**9)\ndef f(n): return f(n + 1)\nf(0)",
        "import queue\nqueue.Queue().get()",
        "x = 1\n" * 10_000,
    ],
}


@pytest.mark.parametrize(("status", "index"), [(s, i) for s, sources in FAILURES.items() for i in range(len(sources))])
@pytest.mark.slow
def test_each_failure_is_put_down_to_its_cause(status, index):
    ran = run_program(FAILURES[status][index], Limits(seconds=0.2 if status == "limit" else 3))
    assert ran.status == status and ran.detail and len(ran.printed) <= Limits().output


@pytest.mark.parametrize("source", ["(" * 9000, "x = " + "-" * 40_000 + "1", "x = " + "1 + " * 9000 + "y"], ids=len)
def test_source_that_is_nested_too_deeply_fails_and_does_not_raise(source):
    assert run_program(source).status != "finished"


def test_files_are_neither_read_nor_written(tmp_path):
    (tmp_path / "graph.txt").write_text("private")
    old, new = (repr(str(tmp_path / name)) for name in ("graph.txt", "new.txt"))
    uses = [f"open({old}).read()", f"Path({old}).read_text()", f"open({new}, 'w')", f"Path({new}).write_text('x')"]
    for use in uses:
        ran = run_program(f"from pathlib import Path\nprint({use})")
        assert (ran.status, ran.printed) == ("denied", "")
    assert [path.name for path in tmp_path.iterdir()] == ["graph.txt"]


def test_a_worker_that_dies_fails_only_its_own_program():
    before, done = set(psutil.Process().children()), threading.Event()

    def kill_once_busy():
        while not done.wait(0.02):
            for worker in set(psutil.Process().children()) - before:
                with contextlib.suppress(psutil.Error):
                    if worker.cpu_times().user > 0.1:
                        worker.kill()

    killer = threading.Thread(target=kill_once_busy)
    killer.start()
    ran = run_program("while True: pass", Limits(seconds=60))
    done.set()
    killer.join()
    assert (ran.status, ran.detail) == ("limit", "the sandbox's worker died")
    assert run_program("print(1)").printed == "1\n"


def test_a_sandbox_that_cannot_start_is_not_the_programs_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("MONTY_BIN", str(tmp_path / "missing"))
    with pytest.raises(InputError, match="the sandbox did not start"):
        run_program("print(1)")


SOLVE = "def solve():\n    return list('ACEF')\n"
REPLIES = {
    "best path": [
        SOLVE + "print(solve())",
        f"Here is the code:\n{SOLVE}solve()",
        f"```\n{SOLVE}path = solve()\n```",
        f"```Python\r\n{SOLVE}if __name__ == '__main__':\r\n    solve()\r\n```\r\n",
        f"~~~py\n{SOLVE}~~~\nUse it:\n```bash\npython solve.py\n```\n```python\nprint(solve())\n```\n"
        "```\npath = A, B\n```",
        "1. Run this:\n   ```python\n   print(3, ['A', 'C', 'E', 'F'])\n   ```",
        "<think>\n```python\nprint(['A', 'B'])\n```\n</think>\n```python\nprint('Path: A, C, E, F')",
        """```python\nprint(f"{" -> ".join("ACEF")}")\n```""",
        "```python\nprint('visiting', ['A', 'B'])\nprint((3, ['A', 'C', 'E', 'F']))\nprint('cost', 3)\n```",
    ],
    "other path": ["print(list('ABDGF'))"],
    "illegal move": ["print(['A', 'F'])"],
    "no path": ["I cannot.", "", f"```python\n{SOLVE}```", "print(3)", "print(None)", "print(list('FECA'))"],
    "program error": ["```python\nprint(list('ACEF'))\nprint(1 / 0)\n```"],
    "access denied": ["print(open('graph.txt').read())"],
    "limit hit": ["'x' * 10**12\nprint(1)\ny = 'x' * 10**12"],
}


@pytest.mark.parametrize(("outcome", "text"), [(o, text) for o, texts in REPLIES.items() for text in texts])
def test_a_reply_is_judged_by_what_its_program_gives(outcome, text):
    found = marked(text)
    assert (found.outcome, found.solved) == (outcome, outcome == "best path")


def test_a_gap_in_the_sandbox_and_a_cut_off_program_are_censored_and_a_loop_is_not():
    assert marked("import networkx as nx\nprint(nx.Graph())").solved is None
    assert marked(f"```python\n{SOLVE}```\nUse it:\n```python\npri", "budget").solved is None
    assert marked("```python\n" + "graph.append(1)\n" * 9, "budget").solved is False


def test_a_program_is_whole_only_once_something_calls_it():
    function = "```python\ndef main():\n    print(1)\n"
    assert not program_is_whole(function + "main()\n") and not program_is_whole(function + "```\n")
    assert program_is_whole(function + "main()\n```\n") and program_is_whole(function + "```\n```python\nmain()\n```\n")


@pytest.mark.slow
def test_it_works_inside_a_jupyter_kernel():
    lines = [
        "from searcheval.tasks.sandbox import Limits, run_program",
        "print([run_program(p, Limits(seconds=0.5)).status for p in ('print(7)', 'while 1: pass', 'open(\"a\")')])",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("\n".join(lines))])
    # With no folder to look in, the kernel is the one of this very Python.
    own_python = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    (output,) = nbclient.NotebookClient(notebook, km=own_python).execute(cleanup_kc=True).cells[0].outputs
    assert output.text == "['finished', 'limit', 'denied']\n"
