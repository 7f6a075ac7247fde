name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  macos-and-windows:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      PYTHONUTF8: "1" # The tests read and write their own files without naming an encoding.
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      # Without fork each check starts an interpreter, so the folders with hundreds of programs stay on Linux.
      - run: >-
          python scripts/test.py --numprocesses auto --dist loadfile -m "not other_interpreter"
          tests/cli tests/lsp tests/project tests/runner tests/set_ups

  other-interpreters:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: mamba-org/setup-micromamba@v2
      - run: tests/set_ups/install oldest newest
        env:
          UV_TORCH_BACKEND: cpu
      - run: python scripts/test.py tests/set_ups -m other_interpreter
