"""The stages of a night, one file each. `night.run_night` calls them in order, and the DAGs call the same functions.

    checking_out fetch_tip       the commit to run, where the suite has a `[checkout]`
    planning     plan            what tonight must measure, and against which baselines
    successors   find            as part of that, the cases that take the place of others
    measuring    measure    GPU  each planned case, in turns with its baseline where its software has changed
    loading      load            results into the store
    validation   find_suspects   through the gate; a proven loss, or what moved in history, is a suspect
    confirming   confirm    GPU  each of history's suspects again
    explaining   explain    GPU  the cause of each that is still off
    validation   conclude        the final verdicts, and the incidents
    notifying    notify          the outbox
    ordering     order           the tunings that incidents call for
    tuning       tune       GPU  each of those

GPU stages touch no database. They take and return the `documents`, which travel as `handover` writes them.
"""
