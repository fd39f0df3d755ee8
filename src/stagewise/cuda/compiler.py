"""Python to PTX, through Numba's front end and LLVM's NVIDIA back end.

GPU code is the dialect of `stagewise.runtime`, with numbers where the CPU has vectors. So it calls
the CPU's own `inline` formulas, and gets the same bits from them.
"""

import hashlib
import inspect
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock

from stagewise.runtime.cache import read_cached, write_cached
from stagewise.runtime.kernels import Inline
from stagewise.runtime.lowering import lower

# The driver translates PTX for the card at hand, if that is at least this new.
LEAST_CAPABILITY = (7, 5)
ENTRY = "entry"
_TRIPLE = "nvptx64-nvidia-cuda"


class GpuKernel(Inline[..., None]):
    """Takes structs by value. Their spans lie on the device; structs within them are not read."""

    def __init__(
        self, function: Callable[..., None], threads: int, shared_bytes: int, resident: int
    ) -> None:
        super().__init__(function)
        self.threads, self.shared_bytes = threads, shared_bytes
        self._bounds = f'"nvvm.maxntid"="{threads}"'
        if resident:
            self._bounds += f' "nvvm.minctasm"="{resident}"'
        annotations = inspect.get_annotations(function)
        self._structs = [kind for name, kind in annotations.items() if name != "return"]

    def _layouts(self) -> list[str]:
        return [
            _toolchain(),
            self._bounds,
            *(str(struct.numba_type.key) for struct in self._structs),
        ]

    def ptx(self) -> bytes:
        stored = read_cached(self.symbol)
        if stored is None:
            with global_compiler_lock:
                stored = _assemble(self.llvm_text())
            write_cached(self.symbol, stored)
        return stored

    def llvm_text(self) -> str:
        lowered = lower(self.python, tuple(struct.numba_type for struct in self._structs))
        lowered.library._ensure_finalized()
        body = str(lowered.library._get_module_for_linking())
        # Spans promise no alignment, for which the GPU would move them byte by byte.
        body = re.sub(r"(?m)^(.*\b(load|store) .*), align 1\b", r"\1", body)
        # No atomic operation here needs to be seen by the host while a kernel runs.
        body = body.replace(" monotonic,", ' syncscope("device") monotonic,')
        numbered = list(enumerate(self._structs))
        taken = ", ".join(f"ptr byval([{s._n_words} x i64]) align 8 %s{at}" for at, s in numbered)
        passed = ", ".join(f"ptr %s{at}" for at, _ in numbered)
        return f"""{body}
            define ptx_kernel void @{ENTRY}({taken}) {self._bounds} {{
                %result = alloca ptr
                %exception = alloca ptr
                call i32 @"{lowered.fndesc.mangled_name}"(ptr %result, ptr %exception, {passed})
                ret void
            }}"""


def gpu_kernel(
    threads: int, shared_bytes: int = 0, resident: int = 0
) -> Callable[[Callable[..., None]], GpuKernel]:
    """Each block has this many threads, and this much shared memory.

    With `resident`, a thread takes as many registers as let so many blocks share a processor.
    """
    return partial(GpuKernel, threads=threads, shared_bytes=shared_bytes, resident=resident)


@cache
def _toolchain() -> str:
    paths = [Path(__file__), Path(__file__).with_name("intrinsics.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _assemble(text: str) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(
        cpu="sm_{}{}".format(*LEAST_CAPABILITY), features="+ptx70", opt=3
    )
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY:
            value.linkage = llvm.Linkage.internal
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_assembly(module).encode()
