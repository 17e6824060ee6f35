"""The fingerprints of record format 1, with which a stored record is matched and migrated.

Stored hashes depend on every detail here, so none of it may change.
"""

import inspect
import re
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType

import torch

from tilebook.live.program import Program

_LIBRARIES = ("torch", "triton")


def serialize_program(program: Program) -> list[object]:
    configs = {name: str(value) for name, value in program.pass_configs.items()}
    script = program.function.script(show_meta=True)
    # Lowering a T.gemm renames the thread index in the function that it was given.
    script = re.sub(r"(?<![\w.])thread_binding\b", "tx", script)
    return [script, configs, program.compile_flags]


def serialize_callable(value: object, seen: frozenset[int] = frozenset()) -> object:
    """The source of a function, and of the functions and constants that it names."""
    if isinstance(value, int | float | str | torch.dtype):
        return repr(value)
    if isinstance(value, partial):
        keywords = {name: serialize_callable(item, seen) for name, item in value.keywords.items()}
        return [
            serialize_callable(value.func, seen),
            [serialize_callable(item, seen) for item in value.args],
            keywords,
        ]
    if type(value).__module__.startswith("triton.") and hasattr(value, "fn"):
        configs = getattr(value, "configs", [])
        tuned = [[config.kwargs, config.num_warps, config.num_stages] for config in configs]
        return [serialize_callable(value.fn, seen), tuned]
    if type(value).__module__.startswith("triton.") and hasattr(value, "all_kwargs"):
        return value.all_kwargs()  # one triton.Config
    if isinstance(value, torch.library.CustomOpDef):
        parts = value._init_fn, value._abstract_fn, value._setup_context_fn, value._backward_fn
        return [serialize_callable(part, seen) for part in parts]
    if not inspect.isroutine(value) or id(value) in seen:
        return None
    function = inspect.unwrap(value)
    if not isinstance(function, FunctionType) or function.__module__.split(".")[0] in _LIBRARIES:
        return function.__name__  # a library's own code is covered by its recorded version
    scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    names = sorted(
        {*_iterate_names(function.__code__), *function.__code__.co_freevars} & scope.keys()
    )
    named = {name: serialize_callable(scope[name], seen | {id(value)}) for name in names}
    source = "".join(inspect.getsource(function).split())
    return [source, {name: code for name, code in named.items() if code is not None}]


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)
