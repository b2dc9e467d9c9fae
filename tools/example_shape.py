"""Ask whether a model copies the worked example's shape, for reference/example-shape.csv.

    python tools/example_shape.py MODEL DTYPE RUNG GRAPHS

The usual example starts at a node with two neighbours, and a line's walk at a node with one. The other example here has
the same edges, and starts at an end. It resumes from the store.
"""

import sys
from dataclasses import replace

import pandas as pd

from searcheval.model.run import Run, open_run
from searcheval.study.collection import reference_folder
from searcheval.study.paired import differences
from searcheval.tasks.prompts import TEMPLATE, worked_example
from searcheval.traversal.repairs.edge import rung_trials
from searcheval.traversal.repairs.steps import courses
from searcheval.traversal.trials import Trial, make_trial


def from_an_end(run: Run, trial: Trial) -> Trial:
    example = worked_example(trial.task, from_end=True)
    settings = replace(run.settings, template=TEMPLATE.replace("{example}", example))
    return make_trial(replace(run, settings=settings), trial.graph, trial.task, trial.phrasing)


def rows(run: Run, rung: int, trials: list[Trial], start: str) -> pd.DataFrame:
    about = {"model": run.model.name, "dtype": run.model.precision, "rung": rung, "example_starts": start}
    return pd.DataFrame(
        about
        | {"graph": trial.graph, "flawless": None if course.cut else float(not course.fault), "fault": course.fault}
        | {"step": len(course.path) if course.fault else None, "text": course.text}
        for trial, course in zip(trials, courses(run, trials, f"an example that starts {start}"), strict=True)
    )


def main(model: str, dtype: str, rung: int, graphs: int) -> None:
    run = open_run(model, profile="quick", settings={"dtype": dtype})
    trials = rung_trials(run, rung, graphs, "test")
    usual = rows(run, rung, trials, "in the middle")
    other = rows(run, rung, [from_an_end(run, trial) for trial in trials], "at an end")
    pd.concat([usual, other]).to_csv(reference_folder() / "example-shape.csv", index=False)
    paired = usual[["graph"]].assign(measure="no fault", before=usual["flawless"], after=other["flawless"])
    print(differences(paired.dropna(), "measure").to_string(index=False))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
