# The book. `searcheval book` lays out a run's pages beside a copy of this file, and fills in the chapters that were run.
project:
  type: book
  output-dir: _book

book:
  title: SearchEval
  subtitle: Where does a language model's multi-step reasoning break?
  search: false # it needs a web server, and the book must work from a folder
  page-navigation: true
  appendices: # only in the reference study's book
    - docs/autopsy.md
    - docs/verdicts.md
    - docs/reference.md
    - docs/settings.md
    - docs/models.md
    - docs/tuning.md
    - docs/servers.md
    - docs/graphs.md
    - docs/scoring.md
    - docs/api.md
    - docs/chapters.md
    - docs/batches.md
    - docs/results.md
    - docs/methods.md
    - docs/map.md
    - docs/regimes.md
    - docs/hybrid.md
    - docs/patching.md
    - docs/diagnosis.md
    - docs/proofs.md
    - docs/probes.md
    - docs/edits.md
    - docs/control.md
    - docs/speed.md
    - docs/developing.md

format:
  html:
    theme: [default, book.scss]
    number-sections: false
    toc-depth: 2
    html-math-method: plain # MathJax would come from the network
    code-overflow: wrap
    grid:
      sidebar-width: 250px
      body-width: 860px
      margin-width: 190px
      gutter-width: 1.2rem
