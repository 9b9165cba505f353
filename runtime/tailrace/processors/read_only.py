"""Tells from its instructions that a function cannot change the untyped JSON that it is given.

Such a value is made of dicts, lists and scalars. To change one, a function must assign to an item, use an operator such
as `+=`, call a method such as `pop`, or hand the value to other code. A function that has no instruction or name for
any of these only reads. Anything that is not listed here counts against it, which costs time and never a result.
"""

from __future__ import annotations

import builtins
import dis
from collections.abc import Callable
from types import FunctionType
from typing import Any, Final

_HARMLESS: Final = frozenset(
    """
    BINARY_SLICE BINARY_SUBSCR BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP BUILD_SET BUILD_SLICE BUILD_STRING BUILD_TUPLE
    CALL CALL_KW COMPARE_OP CONTAINS_OP CONVERT_VALUE COPY COPY_FREE_VARS EXTENDED_ARG FORMAT_SIMPLE FORMAT_VALUE
    FORMAT_WITH_SPEC IS_OP KW_NAMES LOAD_CONST LOAD_DEREF LOAD_SMALL_INT NOP NOT_TAKEN POP_TOP PRECALL PUSH_NULL RESUME
    RETURN_CONST RETURN_VALUE SWAP TO_BOOL UNARY_NEGATIVE UNARY_NOT
    """.split()  # noqa: SIM905
)
_HARMLESS_KINDS: Final = ("LOAD_FAST", "STORE_FAST", "JUMP_", "POP_JUMP_")
_READING_METHODS: Final = frozenset(
    {"get", "keys", "values", "items", "startswith", "endswith", "lower", "upper", "strip", "split", "casefold"}
)
_READING_FUNCTIONS: Final = (abs, all, any, bool, dict, float, int, isinstance, len, list, max, min, round, str, sum)
_SCALARS: Final = frozenset({str, int, float, bool, bytes})


def only_reads(function: Callable[..., Any]) -> bool:
    if not isinstance(function, FunctionType):
        return False
    try:
        outer = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable that is not yet assigned
        return False
    outer += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for each in dis.get_instructions(function):
        if each.opname == "LOAD_GLOBAL":
            outer.append(function.__globals__.get(each.argval, getattr(builtins, each.argval, None)))
        elif not _is_harmless(each):
            return False
    return all(map(_is_inert, outer))


def _is_harmless(instruction: dis.Instruction) -> bool:
    if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return instruction.argval in _READING_METHODS
    if instruction.opname == "BINARY_OP":
        return not instruction.argrepr.endswith("=")
    return instruction.opname in _HARMLESS or instruction.opname.startswith(_HARMLESS_KINDS)


def _is_inert(outer: object) -> bool:
    """`None` is not, since it often holds the place of a function that is yet to be made."""
    if isinstance(outer, tuple | set | frozenset) and type(outer) in (tuple, set, frozenset):
        return _SCALARS.issuperset(map(type, outer))
    return type(outer) in _SCALARS or any(outer is function for function in _READING_FUNCTIONS)
