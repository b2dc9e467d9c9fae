"""Work out the two tables on organisms that ship in reference/.

    python tools/organisms.py [NAME ...]

With no name it does all, and writes the tables. With names it only fills the store, so two copies can share the work.
It resumes. The second implementations are trained into runs/organisms/.
"""

import json
import sys
from hashlib import sha256

import pandas as pd

from searcheval.api import autopsy
from searcheval.model.organisms.second_habits import SECOND_HABITS
from searcheval.model.organisms.training import train_control
from searcheval.store.organisms import ORGANISMS
from searcheval.store.settings import load_settings
from searcheval.traversal.repairs.matrix import matrix_file, organism_cells


def second_row(name: str, seed: int) -> dict[str, object]:
    folder = load_settings().runs / "organisms" / sha256(f"{name} {seed}".encode()).hexdigest()[:8]  # a neutral name
    card = folder / "card.json"
    if not card.exists() or "rungs" not in json.loads(card.read_text()):
        train_control(folder, seed, organism=name)
    (taught,) = [rung["as_taught"] for rung in json.loads(card.read_text())["rungs"] if rung["rung"] == 4]
    found = autopsy(folder, profile="quick", settings={"inside": "no"})
    about = {"organism": name, "seed": seed, "as_taught": taught, "edge": (found.edge or {}).get("rung", 0)}
    return about | {"errors": len(found.errors), "cause": found.cause, "remedy": found.remedy} | found.budget


def main(names: list[str]) -> None:
    seconds = [(name, seed) for name in SECOND_HABITS for seed in ((1,) if name == "blend" else (1, 2))]
    rows = [second_row(name, seed) for name, seed in seconds if name in names or not names]
    cells = [organism_cells(name, load_settings().store) for name in ORGANISMS[1:] if name in names or not names]
    for table in filter(len, [pd.DataFrame(rows), *cells]):
        print(table.to_string(index=False), flush=True)
    if not names:
        pd.DataFrame(rows).round(3).to_csv(matrix_file().with_name("second-organisms.csv"), index=False)
        pd.concat(cells).to_csv(matrix_file(), index=False)


if __name__ == "__main__":
    main(sys.argv[1:])
