"""All that can be read from tests/data/released. Commit a85f680 wrote it, and `read.json` is what that read back."""

from hashlib import sha256
from pathlib import Path

import numpy as np

from searcheval.api import open_report
from searcheval.dags.saved import load_probes
from searcheval.store.results import Store

THEORY = "Anne is red. If someone is red then they are big. If someone is big then they are kind."


def digest(value):
    whole = repr((value.dtype.str, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value)
    return sha256(whole.encode()).hexdigest()[:16]


def read_all(folder: Path):
    store, report = Store(folder / "store"), open_report(folder / "run")
    tables = {chapter: report.tables(chapter) for chapter in report.manifest["chapters"]}
    dag = load_probes(folder / "run").reconstruct(THEORY, ["Anne is red.", "Anne is big.", "Anne is kind."])
    return {
        "store": {file.stem: {k: digest(v) for k, v in store.get(file.stem).items()} for file in store.files()},
        "tables": {f"{c}.{name}": digest(table.to_csv()) for c, own in tables.items() for name, table in own.items()},
        "claims": report.claims.to_csv(index=False),
        "edges": sorted(map(list, dag.edges)),
        "depths": [depth for _, depth in dag.nodes(data="depth")],
    }
