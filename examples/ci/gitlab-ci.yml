# Add this to .gitlab-ci.yml. docs/pull-requests.md explains it.
performance:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  tags: [gpu]  # a runner with a GPU, and with nightbench on its PATH
  timeout: 1h
  interruptible: true
  variables:
    GIT_DEPTH: "0"
    GIT_SUBMODULE_STRATEGY: recursive
  script:
    # A pipeline of merged results has the target's tip in it. Any other is held to where the branch began.
    - base="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
    - set -o pipefail
    - nightbench compare -a "revision=$base" --budget 15m | tee performance.md
  artifacts:
    when: always
    expose_as: performance report
    paths: [performance.md]
