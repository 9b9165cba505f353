"""Makes a failing case as small as it can while it still fails in the same way, and reports it."""

from dataclasses import replace

from tests.unit.engine.simulation.schedule import run

_MOST_RUNS = 400


def run_case(case):
    """A failure is raised with its seed and its reduced case."""
    try:
        return run(case)
    except Exception as error:
        seed, (case, error) = case.seed, reduce(case, error)
        error.add_note(f"\nSeed {seed} fails. `python -m tests.unit.engine.simulation {seed}` repeats it, and so does")
        error.add_note(f"run({case!r})")
        raise error from error.__cause__


def reduce(case, error):
    """Returns the smallest case that was found, with its own error."""
    runs, position, since_smaller = 0, 0, 0
    while runs < _MOST_RUNS and since_smaller < len(candidates := list(_smaller(case))):
        candidate = candidates[position % len(candidates)]
        runs += 1
        try:
            run(candidate)
        except Exception as other:
            if _kind(other) == _kind(error):
                case, error, since_smaller = candidate, other, 0
                continue
        position, since_smaller = position % len(candidates) + 1, since_smaller + 1
    return case, error


def _kind(error):
    return type(error), getattr(error, "rule", None)


def _smaller(case):
    """Those that take the most away come first."""
    for name in ("pipelines", "events", "inputs", "source"):
        yield from (replace(case, **{name: rest}) for rest in _without_some(getattr(case, name)))
    for index, pipeline in enumerate(case.pipelines):
        for simpler in [*filter(None, _without_some(pipeline)), *_without_an_option(pipeline)]:
            yield replace(case, pipelines=_with(case.pipelines, index, simpler))
    yield from (replace(case, events=events) for events in _without_an_option(case.events))
    yield from (replace(case, properties=rest) for rest in _without_a_key(case.properties))
    for name, plain in {"workers": 1, "partitions": 1, "rocksdb": False, "on_error": "skip"}.items():
        if getattr(case, name) != plain:
            yield replace(case, **{name: plain})
    for index, record in enumerate(case.inputs):
        if record.flaw is not None:
            yield replace(case, inputs=_with(case.inputs, index, record._replace(flaw=None)))


def _without_some(items):
    size = max(len(items) // 2, 1)
    while size and items:
        yield from (items[:start] + items[start + size :] for start in range(0, len(items), size))
        size //= 2


def _without_an_option(items):
    for index, item in enumerate(items):
        yield from (_with(items, index, item._replace(options=rest)) for rest in _without_a_key(item.options))


def _without_a_key(options):
    return ({name: value for name, value in options.items() if name != unwanted} for unwanted in options)


def _with(items, index, item):
    return (*items[:index], item, *items[index + 1 :])
