"""Fail unless searcheval/ is exactly what nbs/ exports, and the notebooks hold no outputs. Changes nothing."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory


def modules(root: Path) -> dict[str, bytes]:
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in (root / "searcheval").rglob("*.py")}


def fresh_export() -> dict[str, bytes]:
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        shutil.copytree("nbs", root / "nbs")
        shutil.copy("pyproject.toml", root)
        (root / "searcheval").mkdir()
        shutil.copy("searcheval/__init__.py", root / "searcheval")  # it holds the version
        subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=root, check=True)
        return modules(root)


def has_outputs(notebook: Path) -> bool:
    return any(cell.get("outputs") for cell in json.loads(notebook.read_bytes())["cells"])


def main() -> None:
    expected, found = fresh_export(), modules(Path())
    stale = [name for name in sorted(expected | found) if expected.get(name) != found.get(name)]
    faults = [
        f"{name} is out of step with nbs/; run `make sync`, or delete it if its notebook is gone" for name in stale
    ]
    notebooks = [path for path in Path("nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts]
    faults += [f"{path} holds outputs; run `nbdev-clean --clear-all`" for path in notebooks if has_outputs(path)]
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(found)} modules match their notebooks")


if __name__ == "__main__":
    main()
