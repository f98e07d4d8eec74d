"""The remote of the user's repository: its address, links to its commits, and private fetches from it."""

import os
import re
from urllib.parse import urlsplit

from filelock import FileLock

from pipeline.environments.building import call, digest, waiting_for
from pipeline.snapshots.git import Git, private_repository, redirecting_variables

# The user's settings that say how to reach a remote, and how to check out what comes from it.
_BORROWED_SETTINGS = r"^(credential\.|http\.|url\.|filter\.|core\.(sshcommand|askpass|autocrlf|eol)$)"


def remote_address(git: Git, branch: str = "") -> str:
    """The address of the remote that the branch follows, else of `origin`, else of the first. It may hold a token."""
    names = git.text("remote").split()
    followed = git.ask("config", f"branch.{branch}.remote") if branch else ""
    for name in (followed, "origin", *names):
        if name in names:
            return git.ask("config", f"remote.{name}.url")
    return ""


def without_credentials(address: str) -> str:
    scheme, separator, rest = address.partition("://") if "://" in address else ("", "", address)
    if not separator and ":" not in address.partition("/")[0]:
        return address  # a folder
    without_query = re.sub(r"(/[^?#]*)[?#].*", r"\1", rest)
    return scheme + separator + without_query.rpartition("@")[2]


def commit_link(remote: str, commit: str) -> str:
    """The commit's page, where the remote's host is named after GitHub or GitLab; otherwise ""."""
    remote = without_credentials(remote)
    address = urlsplit(remote if "://" in remote else "ssh://" + remote.replace(":", "/", 1))
    host = address.hostname or ""
    site = f"{address.scheme}://{address.netloc}" if address.scheme in ("http", "https") else f"https://{host}"
    project = address.path.strip("/").removesuffix(".git")
    if commit and "github" in host:
        return f"{site}/{project}/commit/{commit}"
    if commit and "gitlab" in host:
        return f"{site}/{project}/-/commit/{commit}"
    return ""


def fetched_commits(user: Git | None) -> Git:
    """The private repository that fetches go to, with the settings of the user's own."""
    git = Git(private_repository("fetched.git"))
    if not user:
        return git
    found = user.ask("config", "--local", "--includes", "-z", "--get-regexp", _BORROWED_SETTINGS).split("\0")[:-1]
    settings = [(key, value) for key, _, value in (line.partition("\n") for line in found)]
    return _with_settings(Git(git.git_dir, user.work_tree), settings)


def fetch_ref(user: Git, address: str, ref: str) -> str:
    """Fetch a ref or a commit into the private repository, and return the commit."""
    git = _with_settings(fetched_commits(user), [("remote.nightbench.url", address)])
    kept_as = f"refs/fetched/{digest(without_credentials(address), ref)}"
    unset = [f"--unset={name}" for name in redirecting_variables()]
    options = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--update-shallow"]
    fetch = git.command("fetch", *options, "nightbench", f"+{ref}:{kept_as}")
    with waiting_for(FileLock(git.git_dir / "fetching")):
        for left_by_a_kill in (f"{kept_as}.lock", "shallow.lock"):
            (git.git_dir / left_by_a_kill).unlink(missing_ok=True)
        what = f"fetch {ref} from {without_credentials(address)}"
        call(what, "env", *unset, *fetch, cwd=user.work_tree or git.git_dir, env=dict(git.variables))
        return git.find_commit(kept_as)


def _with_settings(git: Git, settings: list[tuple[str, str]]) -> Git:
    """Settings go in variables, as other users of the machine can read a command line."""
    first = int((os.environ | dict(git.variables)).get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings, first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return git.with_variables(variables)
