"""Finds the record that kills a worker, by a segfault, an exit, the OOM killer or a hang, and parks its task.

A dying process cannot be relied on to say anything, and its supervisor may die with it. So the evidence is left on disk
beforehand, and the next worker in the same slot reads it.

    1. For its first few commits, a task writes each record's offset to the `Trail` as it begins it. A record that has
       killed a worker is met again within those. After them the task writes nothing, so the search costs nothing.
    2. A worker that finds a trail knows which records had been begun and not committed. If a task starts among those,
       it takes them carefully: unfolded, and each finished before the next, so that a death falls within its record.
    3. A record that was in hand at a death is a suspect, and its steps are traced the next time.
    4. After a second death, its task parks there. `on_error` is not asked, since the deaths may have had another cause.

A worker keeps its evidence while the task is elsewhere, so a task that moves after each death still comes to rest. A
clean stop, or another revision, drops the evidence: the record is then tried again. `task/death_watch.py` applies
these rules to a task.
"""
