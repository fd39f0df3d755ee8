"""State that Python and kernels share, and the types that cross between them."""

import ctypes
import hashlib
import inspect
import operator
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar, get_origin

import numpy as np
from numba import types
from numba.core.imputils import lower_cast, lower_getattr_generic, lower_setattr_generic
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, models, register_model

from stagewise.runtime.primitives import WORD
from stagewise.runtime.spans import SpanType, address_of

_Member = TypeVar("_Member", bound="Struct")
_TaskFunction = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
# Where kernels that return nothing write that.
UNUSED_RESULT = ctypes.pointer(ctypes.c_int64())
# Two cache lines on each side of a struct, lest one thread's writes slow another's neighbour.
_MARGIN_WORDS = 16
# Numbers come first, and addresses a margin later. Kernels change only numbers, so a thread that
# follows addresses never waits for another's cache.
_NUMBER_WORDS = 24


class Task:
    """A kernel `(struct, index)` tied to its struct. `Kernel.bind` makes one."""

    __slots__ = ("_struct", "words")

    def __init__(self, function: int, struct: Any) -> None:
        self.words, self._struct = (function, struct.address), struct

    def __call__(self, index: int) -> None:
        _TaskFunction(self.words[0])(UNUSED_RESULT, None, self._struct.address, index)

    def unowned(self) -> "Task":
        """The same task, for its struct or a part of that struct to hold.

        A cycle of owners would keep a finished fit's memory until the next garbage collection.
        """
        return Task(self.words[0], weakref.proxy(self._struct))


class PythonTask(Task):
    """A task that takes the GIL and calls `function(index)`, which a kernel cannot interrupt.

    After an exception it does nothing, until `raise_error` passes that on.
    """

    __slots__ = ("_errors",)

    def __init__(self, function: Callable[[int], None]) -> None:
        errors: list[BaseException] = []

        def call(result: Any, exception: Any, struct: Any, index: int) -> None:
            try:
                if not errors:
                    function(index)
            except BaseException as error:
                errors.append(error)

        self._struct, self._errors = _TaskFunction(call), errors
        # `ctypes.cast` would make a cycle, which keeps what the function holds.
        self.words = (ctypes.c_int64.from_buffer(self._struct).value, 0)

    def raise_error(self) -> None:
        if self._errors:
            raise self._errors.pop()


class TaskType(types.Type):
    def __init__(self) -> None:
        super().__init__("task")


@register_model(TaskType)
class _TaskModel(models.StructModel):
    def __init__(self, manager: Any, task: TaskType) -> None:
        super().__init__(manager, task, [("function", types.int64), ("struct", types.voidptr)])


class StructType(types.Type):
    def __init__(self, name: str, fields: dict[str, tuple[int, "Passing"]], base: Any) -> None:
        self.fields, self.base = fields, base
        layout = [(field, passing.layout) for field, (_, passing) in fields.items()]
        self.layout = hashlib.sha256(repr(layout).encode()).hexdigest()
        super().__init__(name)

    @property
    def key(self) -> Any:
        return self.name, self.layout

    def can_convert_to(self, context: Any, other: Any) -> Any:
        """A struct starts with the fields of its base class, so it can stand for that."""
        is_base = self.base is not None and (
            self.base == other or self.base.can_convert_to(context, other)
        )
        return Conversion.safe if is_base else None


register_model(StructType)(models.OpaqueModel)


@lower_cast(StructType, StructType)
def _as_base(context: Any, builder: Any, own: StructType, base: StructType, address: Any) -> Any:
    return address


class Structs(list[_Member]):
    """A list of structs that kernels can index, such as one for each thread."""

    def __init__(self, members: Iterable[_Member]) -> None:
        super().__init__(members)
        self.addresses = np.array([member.address for member in self], np.int64)


@dataclass(frozen=True)
class Passing:
    """How a value of one annotated type is handed to compiled code."""

    numba_type: Any
    c_types: tuple[Any, ...]
    to_words: Callable[[Any], tuple[Any, ...]]

    @property
    def layout(self) -> str:
        return str(self.numba_type.key)


def passing_of(annotation: Any) -> Passing:
    word = ctypes.c_int64
    if annotation is int or annotation is bool:
        return Passing(types.int64, (word,), lambda value: (value,))
    if annotation is float:
        return Passing(types.float64, (ctypes.c_double,), lambda value: (value,))
    if annotation is Task:
        return Passing(TaskType(), (word, word), operator.attrgetter("words"))
    if get_origin(annotation) is Annotated:
        dtype: np.dtype[Any] = annotation.__metadata__[0]
        return Passing(SpanType(dtype), (word, word), lambda a: (address_of(a, dtype), a.size))
    if get_origin(annotation) is Structs:
        span = SpanType(np.dtype(np.int64), annotation.__args__[0].numba_type)
        return Passing(span, (word, word), lambda s: (s.addresses.ctypes.data, len(s)))
    if issubclass(annotation, Struct):
        return Passing(annotation.numba_type, (word,), operator.attrgetter("_as_words"))
    raise TypeError(f"A kernel cannot take {annotation}")


class _NumberField:
    """Lives in the struct's memory alone, since a kernel may change it."""

    def __init__(self, offset: int, memory: str) -> None:
        self.offset, self.memory = offset, memory

    def __get__(self, struct: Any, owner: Any = None) -> Any:
        return struct.__dict__[self.memory][self.offset]

    def __set__(self, struct: Any, value: Any) -> None:
        struct.__dict__[self.memory][self.offset] = value


class _ObjectField:
    """Keeps a Python object alive while its address stands in the struct's memory."""

    def __init__(self, name: str, offset: int, passing: Passing) -> None:
        self.name, self.to_words = name, passing.to_words
        self.place = slice(offset, offset + len(passing.c_types))

    def __set__(self, struct: Any, value: Any) -> None:
        if struct.__dict__.get(self.name) is not value or isinstance(value, Structs):
            struct._words[self.place] = self.to_words(value)
            is_own_task = isinstance(value, Task) and value._struct is struct
            struct.__dict__[self.name] = value.unowned() if is_own_task else value


class Struct:
    """Kernels take an instance by address, and use the fields that its class annotates.

    A field is an int, bool, float, span, task, struct or `Structs`. It starts as zero or
    empty. Kernels may assign to the numbers. Other attributes are ordinary Python ones.
    """

    numba_type: ClassVar[StructType] = StructType("Struct", {}, None)
    _n_numbers: ClassVar[int] = 0
    _n_words: ClassVar[int] = _NUMBER_WORDS + _MARGIN_WORDS
    address: int

    def __init_subclass__(cls) -> None:
        fields = dict(cls.numba_type.fields)
        for name, annotation in inspect.get_annotations(cls).items():
            passing = passing_of(annotation)
            if isinstance(passing.numba_type, types.Number):
                fields[name], cls._n_numbers = (cls._n_numbers, passing), cls._n_numbers + 1
                memory = "_floats" if annotation is float else "_words"
                setattr(cls, name, _NumberField(fields[name][0], memory))
            else:
                fields[name] = (cls._n_words, passing)
                setattr(cls, name, _ObjectField(name, cls._n_words, passing))
                cls._n_words += len(passing.c_types)
        if cls._n_numbers > _NUMBER_WORDS:
            raise TypeError(f"{cls.__name__} has more than {_NUMBER_WORDS} numbers")
        cls.numba_type = StructType(cls.__qualname__, fields, cls.numba_type)

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        struct = super().__new__(cls)
        memory = bytearray(8 * (cls._n_words + 2 * _MARGIN_WORDS))
        words = (ctypes.c_int64 * cls._n_words).from_buffer(memory, 8 * _MARGIN_WORDS)
        floats = (ctypes.c_double * cls._n_words).from_buffer(words)
        address = ctypes.addressof(words)
        struct.__dict__.update(_words=words, _floats=floats, address=address, _as_words=(address,))
        return struct

    def __init__(self, **fields: Any) -> None:
        for name, value in fields.items():
            if name not in self.numba_type.fields:
                raise TypeError(f"{type(self).__name__} has no field {name}")
            setattr(self, name, value)

    def __reduce__(self) -> Any:
        raise TypeError(f"{type(self).__name__} holds addresses, so it cannot be copied")


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:  # type: ignore[override]
        return struct.fields[name][1].numba_type if name in struct.fields else None


def _field_pointer(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    offset, passing = struct.fields[name]
    pointer = builder.gep(builder.bitcast(value, WORD.as_pointer()), [WORD(offset)])
    return builder.bitcast(pointer, context.get_value_type(passing.numba_type).as_pointer())


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    field = builder.load(_field_pointer(context, builder, struct, value, name))
    if not isinstance(struct.fields[name][1].numba_type, types.Number):
        # Only Python assigns these, so a loop need not read them again after each store.
        field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return field


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, call: Any, values: Any, name: str) -> None:
    struct, given = call.args
    field_type = struct.fields[name][1].numba_type
    if not isinstance(field_type, types.Number):
        raise TypeError(f"A kernel cannot assign to {name}, which is not a number")
    value = context.cast(builder, values[1], given, field_type)
    builder.store(value, _field_pointer(context, builder, struct, values[0], name))
