"""Train the tuned walker, and examine its checkpoints for reference/walker-checkpoints.csv.

    python tools/walker.py FOLDER [STEP ...]

With steps it only fills the store, so that a second copy can share the work. It resumes.
"""

import sys
from pathlib import Path

import pandas as pd

from searcheval.model.organisms.walker import WalkerRecipe, train_walker
from searcheval.model.run import open_run
from searcheval.study.collection import reference_folder
from searcheval.study.learning import checkpoint_rows

STEPS, RUNG = (0, 150, 500, 600), 3


def rows(folder: Path, step: int) -> pd.DataFrame:
    model = folder / f"step-{step}" if step else WalkerRecipe.base
    run = open_run(model, profile="quick", settings={"rung": RUNG, "edge_graphs": 16, "autopsy_errors": 16})
    return checkpoint_rows(run).assign(step=step, rung=RUNG)


def main(folder: Path, steps: list[int]) -> None:
    if not steps and not (folder / f"step-{STEPS[-1]}").is_dir():
        train_walker(folder, WalkerRecipe())
    table = pd.concat(rows(folder, step) for step in steps or STEPS).round(3)
    print(table.to_string(index=False))
    if not steps:
        table.to_csv(reference_folder() / "walker-checkpoints.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(int, sys.argv[2:])))
