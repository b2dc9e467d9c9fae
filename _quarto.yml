# The book. `searcheval book` lays out a run's pages beside a copy of this file, and fills in the chapters that were run.
project:
  type: book
  output-dir: _book

book:
  title: SearchEval
  search: true
  sidebar:
    collapse-level: 1
  page-navigation: true
  appendices: # only in the reference study's book
    - docs/tutorial.md
    - docs/autopsy.md
    - docs/models.md
    - docs/graphs.md
    - docs/scoring.md
    - docs/proofs.md
    - docs/regimes.md
    - docs/api.md
    - docs/edits.md
    - docs/chapters.md
    - docs/settings.md
    - docs/results.md
    - docs/methods.md
    - docs/control.md
    - docs/reference.md
    - docs/speed.md
    - docs/developing.md
    - docs/glossary.md

format:
  html:
    theme:
      light: [default, book.scss]
      dark: [default, book.scss, dark.scss]
    respect-user-color-scheme: true
    number-sections: false
    toc-depth: 2
    html-math-method: plain # MathJax would come from the network
    html-table-processing: none # our tables are finished HTML, and parsing them is slow
    code-overflow: wrap
    grid:
      sidebar-width: 250px
      body-width: 860px
      margin-width: 190px
      gutter-width: 1.2rem
