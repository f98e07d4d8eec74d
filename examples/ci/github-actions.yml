# Copy this to .github/workflows/performance.yml. docs/pull-requests.md explains it.
name: performance

on: pull_request

permissions:
  contents: read

concurrency:
  group: performance-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    # A fork's code must not run on your own machine.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux]  # one with a GPU, and with nightbench on its PATH
    timeout-minutes: 60
    steps:
      # This checks out the pull request merged into its base, so HEAD^1 is the base without it.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false

      - name: Compare with the base branch
        shell: bash  # which fails the step when any part of a pipe does
        run: nightbench compare -a 'revision=HEAD^1' --budget 15m | tee -a "$GITHUB_STEP_SUMMARY"
