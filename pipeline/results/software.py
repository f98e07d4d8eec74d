"""The record of the software that a result ran: commits, paths, versions and hashes, and never a file's text."""

from typing import Self

from pydantic import Field

from pipeline.results.base import Document, Params


class Snapshot(Document):
    """The record of the user's files at one moment. All paths start at the root of the tree."""

    tree: str = Field(pattern="^[0-9a-f]{40}$")  # two snapshots hold the same files exactly when this is equal
    suite_folder: str = "."
    commit: str = ""  # empty where there is no repository, or no commit yet
    subject: str = ""
    author: str = ""
    remote: str = ""  # without credentials
    dirty: bool = False
    uncommitted: list[str] = []  # the first hundred paths that were edited, added or deleted since the commit
    converted: bool = False  # made from an old result, which recorded nothing but the text of `modules`
    modules: list[str] = []


class CaseDefinition(Document):
    """The keys of a case that decide what it runs and what is read from it, with their secrets masked."""

    workload: str | None = None
    command: list[str] = []
    service: list[str] = []  # the service's command
    ready: str | None = None  # the service's path
    params: Params = {}
    items: str | float | None = None
    format: str | None = None
    output: str | None = None
    pattern: str | None = None
    units: dict[str, str] = {}
    uses_files: bool = True  # false for a built-in that nothing leads into the user's tree
    outside_hash: str = ""  # of a workload's file that lies outside the tree, and so is in no snapshot


class Stamp(Document):
    """What is known of a file that is linked and not stored."""

    size: int
    modified_ns: int


class Reads(Document):
    """What the launches were seen to read in the user's tree. Only what goes through Python's own calls is seen."""

    files: list[str] = []  # those that a snapshot stores
    stamps: dict[str, Stamp] = {}  # the others, such as ignored data and built extensions
    native_code: bool = False  # a compiled library was loaded, which can open files unseen
    unwatched: bool = False  # a command or a child process ran, or there were too many files to list

    def merged(self, other: "Reads | None") -> "Reads":
        """What either has seen."""
        if other is None:
            return self
        return Reads(
            files=sorted({*self.files, *other.files}),
            stamps=other.stamps | self.stamps,
            native_code=self.native_code or other.native_code,
            unwatched=self.unwatched or other.unwatched,
        )


class Software(Document):
    """All that decides what a case runs. It is enough to say what changed, and to run the same again.

    Everything but `reads` is known before a launch. Ask `snapshots.same_software` whether two are the same.
    """

    environment: str = ""
    python: str = ""  # its version
    packages: dict[str, str] = {}
    image: str = ""  # the digest of the environment's image
    revision: str = ""  # the commit of the environment's `source`
    variables: dict[str, str] = {}  # those of the case, and those known to affect speed
    files: Snapshot | None = None  # None in imported results, and for the built-in suite, which has no folder
    definition: CaseDefinition | None = None  # None in results of the first release
    reads: Reads | None = None
    # Only results of the first release have this: the text of the user's modules, by path from the suite file.
    # `restoring.cases.converted` turns it into `files`.
    sources: dict[str, str] = {}

    @property
    def is_recorded(self) -> bool:
        """False for imported results, and for those that ended before their environment was built."""
        return bool(self.python or self.packages or self.image or self.revision or self.files or self.sources)

    @property
    def used_files(self) -> Snapshot | None:
        """The user's files, unless the case cannot reach them."""
        return self.files if self.definition is None or self.definition.uses_files else None

    def with_reads_of(self, other: "Software") -> Self:
        """This software, with what the other's launches read as well."""
        return self.but(reads=self.reads.merged(other.reads) if self.reads else other.reads)

    def with_params_of(self, other: "Software") -> Self:
        """This software with the other's parameters, so that both do the same work."""
        if not self.definition or not other.definition:
            return self
        return self.but(definition=self.definition.but(params=other.definition.params))
