"""The gateway to Numba, which sets the compile policy for every kernel.

A `kernel` has one signature, given by its annotations. It is compiled on first use, cached on
disk, and called by symbol from other kernels, so that it is optimised only once. It runs without
the GIL, and can neither allocate nor raise. An `inline` function is generic: it is compiled into
each kernel that calls it, and is plain Python elsewhere.

Import kernels and inline functions by name: the gateway finds a kernel's needs among its globals.
"""

import ctypes
import gc
import hashlib
import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from stagewise.runtime.cache import read_cached, write_cached
from stagewise.runtime.lowering import inlined_type, type_of
from stagewise.runtime.primitives import ADDRESS, INT32, WORD, Site, emits, primitive
from stagewise.runtime.spans import CHECK_BOUNDS
from stagewise.runtime.structs import UNUSED_RESULT, Struct, Task, passing_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_UNUSED_ADDRESS = ctypes.addressof(UNUSED_RESULT.contents)
_OPTIONS: dict[str, Any] = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
    "error_model": "numpy",
    "_nrt": False,
}


@cache
def _file_digest(path: str | Path) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


@cache
def _platform() -> str:
    """All that machine code depends on, beside its own source."""
    sources = [_file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    processor = cpu_target.target_context.codegen().magic_tuple()
    return repr((numba.__version__, llvm.llvm_version_info, processor, CHECK_BOUNDS, sources))


@cache
def processor_has(feature: str) -> bool:
    """Whether kernels may use a feature, by LLVM's name for it."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


@cache
def _engine() -> llvm.ExecutionEngine:
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@contextmanager
def _collection_paused() -> Iterator[None]:
    """The compiler's many objects set off full collections, a tenth of a first fit's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Compilable(Generic[Arguments, Result]):
    def __init__(self, function: Callable[Arguments, Result]) -> None:
        self.python: Any = getattr(function, "__func__", function)  # that of a static method
        self.__doc__ = function.__doc__

    def _references(self) -> Iterator[Any]:
        code, names = self.python.__code__, self.python.__globals__
        yield from (names[name] for name in code.co_names if name in names)
        yield from (cell.cell_contents for cell in self.python.__closure__ or ())

    @cached_property
    def _callees(self) -> list["_Compilable[..., Any]"]:
        return [value for value in self._references() if isinstance(value, _Compilable)]

    def _layouts(self) -> list[str]:
        return []

    @cached_property
    def symbol(self) -> str:
        """A name that changes whenever the machine code might."""
        code = self.python.__code__
        constants = [v for v in self._references() if isinstance(v, int | float | tuple | type)]
        callees = [callee.symbol for callee in self._callees]
        source = (_file_digest(code.co_filename), code.co_firstlineno, constants, callees)
        digest = hashlib.sha256(repr((_platform(), source, self._layouts())).encode())
        return f"{code.co_name}_{digest.hexdigest()[:24]}"

    def _link_callees(self) -> None:
        for callee in self._callees:
            callee._link()

    def _link(self) -> None:
        self._link_callees()


class Inline(_Compilable[Arguments, Result]):
    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return self.python(*arguments, **keywords)

    @cached_property
    def _numba_type_(self) -> Any:
        return inlined_type(self.python)


class Kernel(_Compilable[Arguments, Result]):
    """Follows Numba's own calling convention: `status = f(&result, &exception, *arguments)`."""

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        super().__init__(function)
        annotations = inspect.get_annotations(function)
        returned = annotations.pop("return")
        self._result = None if returned is None else passing_of(returned)
        self._parameters = [passing_of(annotation) for annotation in annotations.values()]
        self._to_words = [parameter.to_words for parameter in self._parameters]
        self._address = 0

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if keywords or len(arguments) != len(self._to_words):
            raise TypeError(f"{self.python.__name__} takes {len(self._to_words)} by position")
        if len(arguments) == 1:  # the usual call in a round, which this makes twice as quick
            words = self._to_words[0](arguments[0])
        else:
            words = sum(map(operator.call, self._to_words, arguments), ())
        if self._result is None:
            return self._foreign_function(_UNUSED_ADDRESS, 0, *words)
        result = self._result.c_types[0]()
        self._foreign_function(ctypes.addressof(result), 0, *words)
        return result.value

    def prepare(self) -> None:
        """Compile or load it now, ahead of its first call."""
        self._link()

    def bind(self, struct: Struct) -> Task:
        if not self._address:
            self._link()
        return Task(self._address, struct)

    @cached_property
    def _foreign_function(self) -> Any:
        self._link()
        c_types = [c_type for parameter in self._parameters for c_type in parameter.c_types]
        return ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, *c_types)(self._address)

    def _layouts(self) -> list[str]:
        return [parameter.layout for parameter in self._parameters]

    @property
    def _signature(self) -> Any:
        result = self._result.numba_type if self._result else types.none
        return result(*(parameter.numba_type for parameter in self._parameters))

    def _link(self) -> None:
        if self._address:
            return
        with global_compiler_lock:
            if self._address:
                return
            self._link_callees()
            stored = read_cached(self.symbol)
            if stored is None:
                with _collection_paused():
                    stored = self._compile()
                write_cached(self.symbol, stored)
            name, _, machine_code = stored.partition(b"\n")
            _engine().add_object_file(llvm.ObjectFileRef.from_data(machine_code))
            _engine().finalize_object()
            address = _engine().get_function_address(name.decode())
            llvm.add_symbol(self.symbol, address)
            self._address = address

    def _compile(self) -> bytes:
        # Numba's own names are unique within one process only.
        function = self.python
        renamed = FunctionType(
            function.__code__, function.__globals__, closure=function.__closure__
        )
        renamed.__qualname__ = self.symbol
        (compiled,) = numba.njit(self._signature, **_OPTIONS)(renamed).overloads.values()
        machine_code = compiled.library.serialize_using_object_code()[2][0]
        return compiled.fndesc.mangled_name.encode() + b"\n" + machine_code

    @cached_property
    def _numba_type_(self) -> Any:
        signature = self._signature

        def call_by_symbol() -> None: ...

        def result_type(*given: Any) -> Any:
            convert = cpu_target.typing_context.can_convert
            fits = len(given) == len(signature.args) and all(map(convert, given, signature.args))
            return signature.return_type if fits else None

        @emits(call_by_symbol, result_type)
        def emit(site: Site, *values: Any) -> Any:
            convention, (result, wanted) = site.context.call_conv, (site.result, signature.args)
            function_type = convention.get_function_type(result, wanted)
            callee = cgutils.get_or_insert_function(site.builder.module, function_type, self.symbol)
            cast = [site.cast(i, value, wanted[i]) for i, value in enumerate(values)]
            return convention.call_function(site.builder, callee, result, wanted, cast)[1]

        return type_of(call_by_symbol)


kernel = Kernel
inline = Inline


def perform(task: Callable[[int], None], index: int) -> None:
    """Run a task on this thread."""
    task(index)


def _call_task(site: Site, function: Any, struct: Any, index: Any) -> None:
    builder = site.builder
    unused = builder.bitcast(cgutils.alloca_once(builder, WORD), ADDRESS)
    function_type = ir.FunctionType(INT32, [ADDRESS, ADDRESS, ADDRESS, WORD])
    callee = builder.inttoptr(function, function_type.as_pointer())
    builder.call(callee, [unused, unused, struct, index])


@emits(perform, types.none)
def _perform(site: Site, task: Any, index: Any) -> None:
    function, struct = cgutils.unpack_tuple(site.builder, task, 2)
    _call_task(site, function, struct, site.cast(1, index))


@primitive(types.UniTuple(types.int64, 2))
def task_words(site: Site, task: Any) -> Any:
    """A task as two integers, which can be posted to another thread."""
    function, struct = cgutils.unpack_tuple(site.builder, task, 2)
    return cgutils.pack_array(site.builder, [function, site.builder.ptrtoint(struct, WORD)])


@primitive(types.none)
def perform_words(site: Site, function: Any, struct: Any, index: Any) -> None:
    _call_task(site, function, site.builder.inttoptr(struct, ADDRESS), site.cast(2, index))
