name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # The jobs are listed in scripts/matrix.sh, and nowhere else.
  plan:
    runs-on: ubuntu-24.04
    outputs:
      jobs: ${{ steps.list.outputs.jobs }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        shell: bash # GitHub sets pipefail only for a shell that is named.
        run: |
          jobs=$(.ci/run --list | jq -Rnc '[inputs]')
          echo "jobs=$jobs" >>"$GITHUB_OUTPUT"

  test:
    name: ${{ matrix.job }}
    needs: plan
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --privileged --init --shm-size 8g # The tests make namespaces.
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.plan.outputs.jobs) }}
    steps:
      - run: apt-get update && apt-get install -y bzip2 ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run "$JOB"
        env:
          JOB: ${{ matrix.job }}
      - uses: actions/upload-artifact@v4
        with:
          name: results-${{ strategy.job-index }}
          path: build/results.tsv

  # A test that every job skipped is a failure, as it is in `scripts/test all`.
  every-test-ran:
    needs: test
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: results
      - run: |
          cat results/*/results.tsv >all.tsv
          python3 tests/suites/results.py --require-all all.tsv
