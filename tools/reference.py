"""Run the reference study, and freeze each chapter into reference/ as it finishes.

    python tools/reference.py [--chapters a,b] [NAME ...]

It resumes from the store. Two copies at once share the work; give each OMP_NUM_THREADS=1.
"""

import argparse
import json
import shutil
from pathlib import Path

from filelock import FileLock

from searcheval.api import diagnose
from searcheval.store.folder import RunFolder
from searcheval.store.settings import load_settings
from searcheval.study.chapters import select_chapters
from searcheval.study.collection import reference_folder
from searcheval.study.findings import write_findings

# Cuts for the slowest chapters. The book lists them beside the profile's own sizes.
AUTOPSY = "autopsy_errors=24; edge_graphs=24; inside=no"
MAIN = (
    f"{AUTOPSY}; "
    "regime_graphs=12; stop_at_error=yes; rotations=3; choice_tokens=32; treated_phrasings=1; "
    "edit_graphs=20; remedy_graphs=20; steered_steps=4; forced_steps=2; map_graphs=4; map_layers=6; word_problems=480"
)
MATCHED = "train_proofs=200; dev_proofs=60; test_proofs=120"
# The sizes that these runs were made with. Their chapters read none but edit_graphs.
QUICK = f"{MATCHED}; complex_graphs=0; program_budgets=4; forced_steps=2; edit_graphs=10; steered_steps=3; map_graphs=3"
# Proofs that no choice in this book has seen.
UNSEEN = "held_back=yes; train_proofs=72; dev_proofs=24; test_proofs=40; answered_proofs=24; answer_tokens=96"
LARGE = "autopsy_errors=30; autopsy_walks=8; edge_graphs=16; inside=no; batch_size=16; dtype=weights16"
PROOFS = "dags/probes,dags/beyond,dags/correctness"
CONTROL = "attention,drift,patching,ablation,steering"
FIRST = "behaviour,viewer,hybrid,rsa,dags/probes"

# A folder's name, and its model, profile, settings and chapters. None is every chapter.
RUNS = {
    "smollm2-135m-instruct": ("smollm2-135m", "paper", MAIN, None),
    "control": ("control", "paper", f"{AUTOPSY}; treated_phrasings=1; at_edge=no", None),
    "smollm2-135m-instruct-matched": ("smollm2-135m", "quick", MATCHED, "rsa,relations,dags/probes"),
    "smollm2-135m-base": ("smollm2-135m-base", "quick", QUICK, f"autopsy,{FIRST}"),
    "gpt2": ("gpt2", "quick", f"{QUICK}; shots=0", f"autopsy,{FIRST}"),  # no room in its context for a worked example
    "smollm2-360m-instruct": ("smollm2-360m", "quick", QUICK, f"autopsy,{FIRST}"),
    "smollm2-1.7b-instruct": ("smollm2-1.7b", "quick", f"{QUICK}; dtype=weights16", f"autopsy,{FIRST}"),
    "tuned-walker": ("tuned-walker", "quick", "", "autopsy,behaviour,viewer,rsa,diagnosis"),
    "tuned-walker-edge": ("tuned-walker", "quick", "long_graphs=60", CONTROL),
    "tuned-walker-wide": ("tuned-walker", "quick", "graphs=48; long_graphs=60", "behaviour,criteria,diagnosis"),
    "control-prover": ("control-prover", "quick", "held_back=yes", "dags/probes,dags/beyond"),
    "smollm2-135m-instruct-unseen": ("smollm2-135m", "quick", UNSEEN, f"{PROOFS},dags/depth_span,dags/reconstruction"),
    "smollm2-1.7b-instruct-unseen": ("smollm2-1.7b", "quick", f"{UNSEEN}; dtype=weights16", PROOFS),
    "smollm3-3b": (
        "smollm3-3b",
        "quick",
        f"{UNSEEN}; {LARGE}",
        f"autopsy,attention,patching,ablation,steering,{PROOFS}",
    ),
    # Its edge has 3 moves, too few for a trend, so drift takes the rung above.
    "smollm3-3b-edge": ("smollm3-3b", "quick", "rung=2; long_graphs=32; batch_size=16; dtype=weights16", "drift"),
}


def thaw(frozen: Path, out: Path) -> None:
    "Start from the chapters that are frozen already, so that running one does not drop the rest."
    if frozen.exists() and not out.exists():
        manifest = RunFolder(shutil.copytree(frozen, out)).manifest
        del manifest["frozen"]
        (out / "manifest.json").write_text(json.dumps(manifest, indent=2))


def data_of(name: str) -> list[str]:
    "The public data sets that a run reads."
    model, _, _, named = RUNS[name]
    if named is None:
        return ["proofwriter", "gsm8k"]
    return ["proofwriter"] if "dags/" in named and model != "control-prover" else []


def run(name: str, only: str | None) -> None:
    model, profile, settings, named = RUNS[name]
    out = load_settings().runs / "reference-study" / name
    frozen, lock = reference_folder() / name, FileLock(out.parent / ".lock")
    with lock:
        thaw(frozen, out)
    given = f"examples=generated; device=cpu; {settings}"
    for chapter in [chapter.name for chapter in select_chapters(named) if chapter in select_chapters(only)]:
        diagnose(model, chapter, profile=profile, settings=given, data=data_of(name), out=out)
        with lock:
            RunFolder(out).freeze(frozen)
            write_findings(reference_folder(), "claims.csv")
        print(f"Froze {chapter} of {name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(RUNS)}; by default all")
    parser.add_argument("--chapters")
    asked = parser.parse_args()
    if unknown := set(asked.names) - set(RUNS):
        parser.error(f"there is no run {min(unknown)}")
    for name in asked.names or RUNS:
        run(name, asked.chapters)


if __name__ == "__main__":
    main()
