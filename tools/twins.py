"""Bring notebooks and their jupytext twins into step, then export the notebooks.

    python tools/twins.py [NOTEBOOK_OR_TWIN ...]

`jupytext --sync` lets the newer file overwrite the older. This remembers what each pair held when it was last in
step, so it can tell which side changed, and stops if both did.
"""

import hashlib
import json
import sys
from pathlib import Path

import jupytext
import nbformat
from filelock import FileLock
from nbdev.config import add_init
from nbdev.doclinks import _build_modidx
from nbdev.export import nb_export

NOTEBOOKS, TWINS = Path("nbs"), Path("twins")
RECORD = TWINS / ".synced.json"
KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
FORMAT = {
    "extension": ".py",
    "format_name": "percent",
    "notebook_metadata_filter": "-all",
    "cell_metadata_filter": "tags,-all",
}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def content(path: Path) -> str | None:
    """A digest of the cells, the same for a notebook and its twin."""
    if not path.exists():
        return None
    cells = jupytext.read(path).cells
    return digest(json.dumps([[c.cell_type, c.source.strip(), c.metadata.get("tags", [])] for c in cells]))


def write_notebook(twin: Path, notebook: Path) -> None:
    cells = jupytext.read(twin).cells
    seen: list[str] = []
    for cell in cells:
        # nbdev writes cell ids into the export, so they must not be random.
        cell.id = digest(f"{seen.count(cell.source)}{cell.source}")[:8]
        cell.metadata = {"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {}
        seen.append(cell.source)
    notebook.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": KERNEL}), notebook)


def sync(name: str, last: str | None) -> str | None:
    """Copy the side that changed since `last` over the other. Returns the new digest."""
    notebook, twin = NOTEBOOKS / f"{name}.ipynb", TWINS / f"{name}.py"
    in_notebook, in_twin = content(notebook), content(twin)
    if in_notebook == in_twin:
        return in_notebook
    if in_notebook is None and last is not None:
        sys.exit(f"{notebook} was removed. Delete {twin} too, or restore the notebook.")
    if in_twin in (None, last):
        twin.parent.mkdir(parents=True, exist_ok=True)
        jupytext.write(nbformat.read(notebook, as_version=4), twin, fmt=FORMAT)
    elif in_notebook in (None, last):
        write_notebook(twin, notebook)
    else:
        sys.exit(f"{notebook} and {twin} have both changed. Merge them into the notebook, then delete the twin.")
    return content(notebook)


def pair_name(path: Path) -> str:
    return Path(*path.resolve().relative_to(Path.cwd().resolve()).parts[1:]).with_suffix("").as_posix()


def main(arguments: list[str]) -> None:
    paths = [Path(a) for a in arguments] or [*NOTEBOOKS.rglob("*.ipynb"), *TWINS.rglob("*.py")]
    names = sorted({pair_name(p) for p in paths if ".ipynb_checkpoints" not in p.parts})
    TWINS.mkdir(exist_ok=True)
    with FileLock(TWINS / ".lock"):
        record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
        for name in names:
            record[name] = sync(name, record.get(name))
            RECORD.write_text(json.dumps(record, indent=1))
            nb_export(str(NOTEBOOKS / f"{name}.ipynb"))
        add_init()
        _build_modidx()


if __name__ == "__main__":
    main(sys.argv[1:])
