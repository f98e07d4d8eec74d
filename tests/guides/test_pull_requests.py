"""docs/pull-requests.md, and the scripts of the CI jobs that it points to."""

from pathlib import Path

import pytest
import yaml

from tests.guides.following import Guide, Shell

pytestmark = pytest.mark.long

EXAMPLES = Path(__file__).parents[2] / "examples/ci"

# Each case prints the latency that its file holds, so no verdict here depends on the machine's load.
SUITE = """
[cases.{name}]
command = ["cat", "{name}.txt"]
pattern = 'latency (?P<latency_ms>\\S+)'
"""
CASES = ["bert-train", "bert-infer", "serve", "resnet"]


@pytest.fixture
def branch(tmp_path):
    """A branch on which `resnet` is twice as slow as on main, and `serve` 2.5% slower."""
    shell = Shell(tmp_path / "project")
    shell.write("nightbench.toml", "".join(SUITE.format(name=name) for name in CASES))
    for name in CASES:
        shell.write(f"{name}.txt", "latency 40")
    shell.run("git init --quiet --initial-branch main")
    shell.commit("Add the suite")
    shell.run("git switch --quiet --create topic")
    shell.write("resnet.txt", "latency 80")
    shell.write("serve.txt", "latency 41")
    shell.commit("Change the models")
    return shell


def test_a_branch_is_held_to_main(branch):
    guide = Guide("pull-requests.md", branch)

    whole_suite = guide.run("nightbench compare", status=1).out
    assert whole_suite.startswith(guide.block("markdown"))
    chosen = guide.run("nightbench compare").out
    assert "3 cases: 3 passed" in chosen
    assert "| serve | passed | +2.5% | B's loss of speed is too small to count. |" in chosen
    guide.assert_followed_to_the_end()


def test_the_github_job_fails_and_writes_its_summary(branch):
    [step] = yaml.safe_load((EXAMPLES / "github-actions.yml").read_text())["jobs"]["compare"]["steps"][1:]
    assert step["shell"] == "bash"  # for which GitHub sets pipefail
    branch.run("git switch --quiet --detach main && git merge --quiet --no-ff --no-edit topic")  # as GitHub checks out
    branch.run("export GITHUB_STEP_SUMMARY=../summary.md")
    branch.run(f"set -o pipefail; {step['run']}", status=1)
    assert "| resnet | failed |" in branch.read("../summary.md")


def test_the_gitlab_job_fails_and_leaves_its_artifact(branch):
    job = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text())["performance"]
    base = branch.run("git rev-parse main").out.strip()
    branch.run(f"export CI_MERGE_REQUEST_DIFF_BASE_SHA={base}")
    branch.run("\n".join(job["script"]), status=1)
    [artifact] = job["artifacts"]["paths"]
    assert "| resnet | failed |" in branch.read(artifact)
