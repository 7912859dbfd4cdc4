"""Recognising a callback in a later run."""

from types import CodeType


def fingerprint(function: object) -> object:
    """Tells a callback from others, lambdas included, and is the same in another run."""
    code = function if isinstance(function, CodeType) else getattr(function, "__code__", None)
    if code is None:
        return type(function).__qualname__
    constants = [
        fingerprint(each) if isinstance(each, CodeType) else each for each in code.co_consts
    ]
    return (
        code.co_qualname,
        code.co_code,
        code.co_names,
        [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in constants],
    )
