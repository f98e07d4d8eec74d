"""What people should know although it is no regression: a slow host, and steps or memory that keep growing."""

from datetime import timedelta

from pipeline.incidents import sentences
from pipeline.incidents.judging import Judged
from pipeline.store import Database, host_notices, messages
from pipeline.store.host_notices import HostNight, HostNotice

# A host that is slow again this soon after a normal night is still in the same spell, and gets no second notice.
SAME_SPELL_WITHIN = timedelta(days=3)


def post(db: Database, runs: list[str], judged: Judged, quietly: bool = False) -> None:
    """Bring the notices up to date with these runs, and tell of those that began in them."""
    known = [] if judged.everything else host_notices.latest(db)
    notices = spells(known, host_notices.nights(db, None if judged.everything else runs))
    host_notices.save(db, notices, replace_all=judged.everything)
    for notice in notices:
        if notice.run in runs:
            messages.post(db, sentences.host_notice(notice), quietly)

    for stored, review in judged.reviews:
        if review.new_growth:
            messages.post(db, sentences.growth(stored, review.new_growth), quietly)


def replay(db: Database) -> None:
    """Work out the notices anew from all nights, and tell nobody."""
    host_notices.save(db, spells([], host_notices.nights(db, None)), replace_all=True)


def spells(known: list[HostNotice], nights: list[HostNight]) -> list[HostNotice]:
    """Continue the known notices through these nights: one for each spell of a slow host."""
    latest = {(notice.executor, notice.hardware): notice for notice in known}
    earlier = []
    for night in nights:
        place = night.executor, night.hardware
        notice = latest.get(place)
        if night.host_ratio is None:
            if notice and not notice.ended_at:
                latest[place] = notice.but(ended_at=night.time)
        elif notice and night.time - (notice.ended_at or night.time) <= SAME_SPELL_WITHIN:
            latest[place] = notice.but(ended_at=None)
        else:
            earlier += [notice] if notice else []
            latest[place] = HostNotice(
                executor=night.executor,
                hardware=night.hardware,
                run=night.run,
                time=night.time,
                slowdown=night.host_ratio - 1,
                summary=sentences.slow_host_summary(night),
            )
    return [*earlier, *latest.values()]
