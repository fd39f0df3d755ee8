"""A Python function as LLVM IR, which is optimised only where it ends up: in a kernel."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

from stagewise.runtime.primitives import Site, emits


class _Unoptimised(JITCodeLibrary):
    """Links functions, but neither tunes them for the host nor loads them there."""

    def _optimize_functions(self, module: Any) -> None: ...

    def _optimize_final_module(self) -> None: ...

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def lower(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline = flags.no_rewrites = True
    flags.error_model = "numpy"
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Unoptimised(target.codegen(), function.__name__)
    return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)


def inlined_type(function: Callable[..., Any]) -> Any:
    """What Numba sees where a kernel calls the function."""

    def call() -> None: ...

    def lowered(given: Any) -> Any:
        return lower(function, tuple(map(types.unliteral, given)))

    @emits(call, lambda *given: lowered(given).signature.return_type)
    def emit(site: Site, *values: Any) -> Any:
        callee = lowered(site.types)
        site.context.add_linking_libs([callee.library])
        return site.context.call_internal(site.builder, callee.fndesc, callee.signature, values)

    return type_of(call)


def type_of(operation: Callable[..., Any]) -> Any:
    """The type of an operation that was declared after Numba was first used."""
    cpu_target.typing_context.refresh()
    cpu_target.target_context.refresh()
    return cpu_target.typing_context.resolve_value_type(operation)
