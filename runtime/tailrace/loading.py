"""Finding the topology that `MODULE[:ATTR]` names."""

import difflib
import importlib
import inspect
import sys
import traceback
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from tailrace.dsl import StreamsBuilder
from tailrace.errors import TailraceError
from tailrace.topology import Topology


class LoadError(TailraceError):
    """The topology's module or attribute is missing, or is not a topology."""


class UserCodeError(LoadError):
    """The user's module raised while it was imported or built. That exception is the `__cause__`.

    The message holds only its type, file and line, so it is safe to show in a status. `details` has the rest.
    """

    def details(self) -> str:
        """The traceback of the cause, from the user's first frame on."""
        assert self.__cause__ is not None
        report = traceback.TracebackException.from_exception(self.__cause__)
        report.stack[:] = _users_frames(report.stack)
        return "".join(report.format())


def load_topology(reference: str, search_path: Path | str | None = None) -> Topology:
    """Import `module[:attribute]`, looking first in `search_path` (by default the working directory).

    The attribute is a builder, a Topology, or a function of no arguments that returns one. Without an attribute, the
    module's only builder or Topology is meant. The module may also be written as a file, like `jobs/app.py`.
    """
    name, _, attribute = (part.strip() for part in reference.partition(":"))
    directory = Path(search_path or Path.cwd()).absolute()
    if name.endswith(".py"):
        file = directory / name
        directory, name = file.parent, file.stem
    if not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
        raise LoadError(f"{reference!r} does not name a module. Write MODULE or MODULE:ATTRIBUTE, as in app:builder.")
    module = _import(name, directory)
    found = _attribute(module, attribute) if attribute else _only_topology(module)
    if callable(found):
        found = _call(found, reference)
    if isinstance(found, StreamsBuilder):
        return found.build()
    if isinstance(found, Topology):
        return found
    raise LoadError(
        f"{reference} gives a {type(found).__name__}. "
        "Name a StreamsBuilder, a Topology, or a function that returns one."
    )


def _import(name: str, directory: Path) -> ModuleType:
    if sys.path[:1] != [str(directory)]:
        sys.path.insert(0, str(directory))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name is not None and f"{name}.".startswith(f"{error.name}."):
            guess = _suggestion(name, [file.stem for file in directory.glob("*.py")])
            raise LoadError(
                f"There is no module {name!r} in {directory} or among the installed packages.{guess}"
            ) from None
        remedy = f" It needs {error.name!r}: install that where the app runs."
        raise UserCodeError(_summary(f"Importing {name}", error) + remedy) from error
    except (Exception, SystemExit) as error:
        raise UserCodeError(_summary(f"Importing {name}", error)) from error
    wanted = directory / f"{name}.py"
    origin = getattr(module, "__file__", None)
    if wanted.exists() and (origin is None or not wanted.samefile(origin)):
        raise LoadError(f"{wanted} is hidden by another module, {name!r} ({origin or 'built in'}). Rename it.")
    return module


def _attribute(module: ModuleType, attribute: str) -> object:
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        guess = _suggestion(attribute, list(_topologies(module)), cutoff=0) or _suggestion(attribute, dir(module))
        raise LoadError(f"The module {module.__name__} has no attribute {attribute!r}.{guess}") from None


def _topologies(module: ModuleType) -> dict[str, object]:
    return {name: value for name, value in vars(module).items() if isinstance(value, StreamsBuilder | Topology)}


def _only_topology(module: ModuleType) -> object:
    found = _topologies(module)
    builders = {id(value): value for value in found.values() if isinstance(value, StreamsBuilder)}
    built = {id(value): value for value in found.values() if isinstance(value, Topology)}
    # In `topology = builder.build()` the Topology is meant: the module may have added to it since.
    if len(builders) <= 1 and len(built) <= 1 and found:
        return next(iter((built or builders).values()))
    name = module.__name__
    if found:
        choices = " or ".join(f"{name}:{attribute}" for attribute in found)
        raise LoadError(f"The module {name} holds several topologies. Name one: {choices}.")
    raise LoadError(
        f"The module {name} holds no StreamsBuilder or Topology. "
        f"Define one at its top level, or name a function that returns one, as in {name}:build."
    )


def _call(function: object, reference: str) -> object:
    assert callable(function)
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        raise LoadError(f"{reference} needs arguments. Name a function that takes none.") from None
    try:
        return function()
    except (Exception, SystemExit) as error:
        raise UserCodeError(_summary(f"Calling {reference}", error)) from error


def _summary(doing: str, error: BaseException) -> str:
    frames = _users_frames(traceback.extract_tb(error.__traceback__))
    if isinstance(error, SyntaxError) and error.filename is not None:
        place = f" at {error.filename}:{error.lineno}"
    else:
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    advice = f": {error}" if isinstance(error, TailraceError) else "."
    return f"{doing} raised {type(error).__name__}{place}{advice}"


def _users_frames(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    ours = (f"{Path(__file__).parent}/", f"{Path(importlib.__file__).parent}/", "<frozen ")
    return [frame for frame in stack if not frame.filename.startswith(ours)]


def _suggestion(word: str, choices: list[str], cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(word, choices, n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""
