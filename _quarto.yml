# The book. `searcheval book` lays out a run's pages beside a copy of this file, keeping the chapters that were run.
# A chapter listed here as traversal/NAME.qmd is the notebook nbs/traversal/NAME.ipynb.
project:
  type: book
  output-dir: _book

book:
  title: SearchEval
  subtitle: Where does a language model's multi-step reasoning break?
  search: false # it needs a web server, and the book must work from a folder
  page-navigation: true
  chapters:
    - index.qmd
    - part: Graph traversal
      chapters:
        - traversal/behaviour.qmd
        - traversal/regimes.qmd
        - traversal/hybrid.qmd
        - traversal/rsa.qmd
        - traversal/relations.qmd
        - traversal/attention.qmd
        - traversal/drift.qmd
        - traversal/criteria.qmd
        - traversal/patching.qmd
        - traversal/ablation.qmd
        - traversal/steering.qmd
        - traversal/remedies.qmd
        - traversal/diagnosis.qmd
    - part: Proof DAGs
      chapters:
        - dags/probes.qmd
        - dags/baselines.qmd
        - dags/reconstruction.qmd
        - dags/depth_span.qmd
        - dags/correctness.qmd
        - dags/gsm8k.qmd
    - part: The instruments
      chapters:
        - model/control.qmd
        - traversal/trust.qmd

format:
  html:
    theme: [default, book.scss]
    number-sections: false
    toc-depth: 2
    html-math-method: plain # MathJax would come from the network
    code-overflow: wrap
    grid:
      body-width: 860px
