"""Posts the news of incidents, so that each event is heard once by those whom it concerns."""

from collections import defaultdict
from datetime import datetime

from pipeline.explain import Blame, Explanation
from pipeline.incidents import sentences
from pipeline.states import IncidentState, MessageKind
from pipeline.store import Database, messages
from pipeline.store.incidents import Incident, Member
from pipeline.store.messages import Message


class Announcer:
    """Takes the events of one pass over the incidents, and then must `finish`.

    Cases share an incident only with a shown culprit. Without one, a single fault can open an incident for each case,
    so those incidents share their messages.
    """

    def __init__(self, db: Database, quietly: bool) -> None:
        self._db, self._quietly = db, quietly
        self._shared: dict[str, list[tuple[Incident, Message]]] = defaultdict(list)  # by what happened

    def opened(self, incident: Incident, members: list[Member]) -> None:
        if incident.changed_at is None:
            message = sentences.alert(incident, members, "opened", _latest(members))
            self._post_or_share(incident, message, "opened")
            return
        # It had been withdrawn. Whoever heard that must hear this, even of a change to the past.
        message = sentences.reopening(incident, members)
        was_heard = messages.is_latest_heard(self._db, message.page, MessageKind.WARNING)
        messages.post(self._db, message, self._quietly and not was_heard)

    def got_worse(self, incident: Incident, members: list[Member], worse: list[Member]) -> bool:
        """Return whether this is news."""
        return messages.post(self._db, sentences.alert(incident, members, "got worse", _latest(worse)), self._quietly)

    def joined(self, incident: Incident, newcomers: list[Member]) -> None:
        messages.post(self._db, sentences.joining(incident, newcomers, _latest(newcomers)), self._quietly)

    def ended(self, incident: Incident, state: IncidentState, members: list[Member]) -> None:
        message = sentences.ending(incident, state, members)
        if state is IncidentState.RECOVERED:
            self._post_or_share(incident, message, "recovered")
        else:
            messages.post(self._db, message, self._quietly)

    def finish(self) -> None:
        for what_happened, news in self._shared.items():
            messages.post(self._db, sentences.together(news, what_happened), self._quietly)

    def _post_or_share(self, incident: Incident, message: Message, what_happened: str) -> None:
        if _has_shown_cause(incident):
            messages.post(self._db, message, self._quietly)
        else:
            self._shared[what_happened].append((incident, message))


def _latest(members: list[Member]) -> datetime:
    return max(member.latest_at or member.onset_at for member in members)


def _has_shown_cause(incident: Incident) -> bool:
    if incident.explanation is None:
        return False
    explanation = Explanation.model_validate(incident.explanation)
    return explanation.culprit is not None or explanation.conclusion is Blame.MACHINE
