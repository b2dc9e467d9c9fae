"""Compare a model with its thinking off and on, on the same graphs of one rung, for reference/thinking.csv.

    python tools/thinking.py MODEL DTYPE RUNG GRAPHS THINKING_TOKENS

It resumes from the store.
"""

import sys

import pandas as pd

from searcheval.model.run import open_run
from searcheval.study.collection import reference_folder
from searcheval.study.paired import differences
from searcheval.tasks.parsing.parser import thinking_in
from searcheval.traversal.measures.trace_scores import trace_row
from searcheval.traversal.repairs.edge import rung_trials
from searcheval.traversal.trials import attempts


def rows(model: str, dtype: str, rung: int, graphs: int, tokens: int, thinking: bool) -> pd.DataFrame:
    run = open_run(model, profile="quick", settings={"dtype": dtype, "thinking": thinking, "thinking_tokens": tokens})
    table = pd.DataFrame(map(trace_row, attempts(run, "free", rung_trials(run, rung, graphs, "test"))))
    about = {"model": run.model.name, "dtype": run.model.precision, "rung": rung}
    about |= {"thinking": thinking, "thinking_tokens": tokens * thinking}
    shown = table.assign(**about, thought_characters=table["text"].map(thinking_in).str.len())
    return shown[[*about, "graph", "outcome", "optimal", "flawless", "tokens", "thought_characters", "text"]]


def main(model: str, dtype: str, *sizes: int) -> None:
    rung, graphs, tokens = sizes
    off, on = (rows(model, dtype, rung, graphs, tokens, thinking) for thinking in (False, True))
    pd.concat([off, on]).to_csv(reference_folder() / "thinking.csv", index=False)
    paired = off[["graph"]].assign(measure="best path", before=off["optimal"], after=on["optimal"])
    print(differences(paired.dropna(), "measure").to_string(index=False))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
