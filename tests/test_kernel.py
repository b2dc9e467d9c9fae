"""Chapters share a process, and nothing else."""

import nbformat
import papermill
import psutil
import pytest

from searcheval.study.kernel import shared_kernel


@pytest.mark.slow
def test_a_notebook_sees_none_of_the_last_ones_variables(tmp_path):
    source = "import os; print(os.getpid(), 'left' in globals(), len(In)); left = 1"
    kernelspec = {"name": "python3", "language": "python", "display_name": "Python 3"}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)], metadata={"kernelspec": kernelspec})
    nbformat.write(notebook, tmp_path / "in.ipynb")
    said = []
    with shared_kernel() as kernel:
        for _ in range(3):
            kernel.clear()
            done = papermill.execute_notebook(tmp_path / "in.ipynb", None, km=kernel, progress_bar=False)
            said.append(done.cells[0].outputs[0].text.split())
    assert said == [[said[0][0], "False", "2"]] * 3
    assert not psutil.pid_exists(int(said[0][0]))
