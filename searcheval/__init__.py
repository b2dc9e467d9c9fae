"""A book you can run, which finds out where a language model's multi-step reasoning breaks

```python
from collections.abc import Mapping
from typing import Any

import pandas as pd

from searcheval.store.folder import RunFolder
from searcheval.study.chapters import chapter_pages, executed_notebook
from searcheval.views.prose import count, literal, number, pick
```

```python
def answer(claims: pd.DataFrame) -> str:
    "What the verdicts say of the walk and of the map, in plain words."
    walk, aligned, text = (pick(claims, id=name) for name in ("behaviour.prefix", "rsa.alignment", "rsa.text"))
    solved, parts = pick(claims, id="behaviour.full_path"), []
    if solved["n"]:
        start = (
            "more often than a guess would" if walk["verdict"] == "supported" else "which is not shown to beat a guess"
        )
        parts.append(
            f"**The walk.** The model solves {number(solved['estimate'], True)} of its trials on "
            f"{count(solved['n'], 'graph')} of 7 or more nodes. Over all graphs it opens "
            f"{number(walk['estimate'], True)} with three legal moves, {start}."
        )
    if aligned["n"]:
        found = "follow the graph" if aligned["verdict"] == "supported" else "are not shown to follow the graph"
        beyond = (
            ", and more closely than they follow the text"
            if text["verdict"] == "supported"
            else ", but not demonstrably more than they follow the order of the text"
        )
        parts.append(
            f"**The map.** Its hidden states {found} (ρ = "
            f"{number(aligned['estimate'])}){beyond * (aligned['verdict'] == 'supported')}."
        )
    return "\n\n".join(parts)


def tally(claims: pd.DataFrame) -> str:
    counts = ", ".join(f"{n} {verdict}" for verdict, n in claims["verdict"].value_counts().items())
    return f"Of {count(len(claims), 'claim')} tested: {counts}."


def standing(manifest: Mapping[str, Any]) -> str:
    "How this run stands to the paper."
    name = manifest["model"]["name"].lower()
    if "phi-3-mini" in name or "gemma-2b" in name:
        return "This is one of the paper's models, on our graphs and prompts, since the paper's are not published."
    return (
        "The paper studied Phi-3 Mini and Gemma 2B. This run is a **re-measurement on another model, not a "
        "replication**: a claim that is contradicted here may still hold for those."
    )


def links(folder: RunFolder) -> dict[str, str]:
    "The page of each chapter that this run has."
    return {name: f"{page}.html" for name, page in chapter_pages().items() if executed_notebook(folder, page).exists()}


def provenance(manifest: Mapping[str, Any]) -> pd.DataFrame:
    "What a methods section needs to know of the run."
    model, settings, chapters = manifest["model"], manifest["settings"], manifest["chapters"]
    switches = ", ".join(f"{k.replace('_', ' ')} {'on' if model[k] else 'off'}" for k in ("chat_template", "thinking"))
    suites = f"{settings['graphs']} base, {settings['long_graphs']} long and {settings['dev_graphs']} dev"
    rows = {
        "model": f"{model['name']} {model['revision'] or model['identity'][:12]}",
        "arithmetic": f"{model['dtype']} on {', '.join(sorted({entry['device'] for entry in chapters.values()}))}",
        "prompt": f"{switches}, {count(settings['shots'], 'worked example')}",
        "graphs": f"{suites}, in {count(settings['phrasings'], 'phrasing')} each",
        "statistics": f"seed {settings['seed']}, {settings['resamples']:,} resamples",
        "software": ", ".join(f"{name} {version}" for name, version in manifest["versions"].items()),
    }
    return pd.DataFrame(rows.items(), columns=["", "this run"])
```"""

__version__ = "0.1.0"
