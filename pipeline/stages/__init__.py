"""The stages of a night, one file each. `night.run_night` calls them in order, and the DAGs call the same functions.

    planning     plan            what tonight must measure
    measuring    measure    GPU  each planned case
    loading      load            results into the store
    validation   find_suspects   through the gate and the detector; what moved is a suspect
    confirming   confirm    GPU  each suspect again, and against the last good software
    explaining   explain    GPU  the cause of each that is still off
    validation   conclude        the final verdicts, and the incidents
    notifying    notify          the outbox
    ordering     order           the tunings that incidents call for
    tuning       tune       GPU  each of those

GPU stages touch no database. They take and return the `documents`, which travel as `handover` writes them.
"""
