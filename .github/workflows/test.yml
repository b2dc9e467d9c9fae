# Runs `make test` on every change. It publishes the reference book to GitHub Pages when it is run by hand with `publish`,
# or on each push to main if the repository variable PUBLISH_BOOK is true. Set the source of Pages to GitHub Actions first.
name: Test and publish

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      publish:
        description: Publish the book to GitHub Pages
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest # it has Chrome, which the browser tests need
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: quarto-dev/quarto-actions/setup@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: test-models
      - run: make test
      - name: Render the reference book
        if: inputs.publish || (github.event_name == 'push' && vars.PUBLISH_BOOK == 'true')
        run: .venv/bin/searcheval book reference --out site
      - if: inputs.publish || (github.event_name == 'push' && vars.PUBLISH_BOOK == 'true')
        uses: actions/upload-pages-artifact@v3
        with:
          path: site

  publish:
    if: inputs.publish || (github.event_name == 'push' && vars.PUBLISH_BOOK == 'true')
    needs: test
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
