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

jobs:
  fast:
    name: Linters, manual, fast tests and coverage
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: envs/pins.txt
      - run: make lint coverage

  full:
    name: All tests, with Slurm, GPAW, CP2K and Chromium
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: python:3.11-bookworm
      options: --privileged  # the test cluster needs a network namespace
    env:
      AEDFLOW_TEST_NO_SKIPS: ""  # the public reference data is not part of the repository
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run
