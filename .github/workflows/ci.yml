name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      # `.ci/run` installs Debian 12's packages, and its suites use that release's Python.
      image: rust:1.95-bookworm
      # The tests make namespaces, which Docker's default profiles forbid.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - name: Prepare the container
        run: |
          git config --global --add safe.directory "$PWD"
          rustup component add clippy rustfmt
      - run: .ci/run
