"""Compiles kernels with LLVM, and runs lists of them on threads."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256

import llvmlite.binding as llvm

from assay_engine.cpu.ir import CpuKernel
from assay_engine.cpu.target import Target

# A call is five words: kernel, places, items, whether threads share it, and whether they meet after it.
CALL_WORDS = 5

_DRIVER = """
declare i32 @sched_yield()

; Each thread takes its own part of the items, a few at a time, and then helps with the others' parts.
define internal void @share(ptr %kernel, ptr %places, i64 %items, i64 %thread, i64 %threads, ptr %taken, ptr %scratch) {
entry:
  %pieces = mul i64 %threads, 16
  %fraction = udiv i64 %items, %pieces
  %few = add i64 %fraction, 1
  br label %part
part:
  %turn = phi i64 [0, %entry], [%next.turn, %exhausted]
  %unwrapped = add i64 %thread, %turn
  %owner = urem i64 %unwrapped, %threads
  %counter = getelementptr [8 x i64], ptr %taken, i64 %owner
  %low = mul i64 %items, %owner
  %high = add i64 %low, %items
  %first = udiv i64 %low, %threads
  %last = udiv i64 %high, %threads
  br label %take
take:
  %before = atomicrmw add ptr %counter, i64 %few monotonic
  %begin = add i64 %first, %before
  %is.left = icmp slt i64 %begin, %last
  br i1 %is.left, label %work, label %exhausted
work:
  %unbounded = add i64 %begin, %few
  %inside = icmp slt i64 %unbounded, %last
  %end = select i1 %inside, i64 %unbounded, i64 %last
  call void %kernel(ptr %places, i64 %begin, i64 %end, ptr %scratch)
  br label %take
exhausted:
  %next.turn = add i64 %turn, 1
  %more = icmp slt i64 %next.turn, %threads
  br i1 %more, label %part, label %done
done:
  ret void
}

; The counters are a cache line each: one for arrivals, then one for each call and thread.
define void @drive(ptr %calls, i64 %count, i64 %thread, i64 %threads, ptr %arrivals, ptr %scratch) {
entry:
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %ran], [%following, %wait]
  %expected = phi i64 [0, %entry], [%expected, %ran], [%everyone, %wait]
  %more = icmp slt i64 %number, %count
  br i1 %more, label %run, label %done
run:
  %address = getelementptr {ptr, ptr, i64, i64, i64}, ptr %calls, i64 %number
  %call = load {ptr, ptr, i64, i64, i64}, ptr %address
  %kernel = extractvalue {ptr, ptr, i64, i64, i64} %call, 0
  %places = extractvalue {ptr, ptr, i64, i64, i64} %call, 1
  %items = extractvalue {ptr, ptr, i64, i64, i64} %call, 2
  %shared = extractvalue {ptr, ptr, i64, i64, i64} %call, 3
  %meets = extractvalue {ptr, ptr, i64, i64, i64} %call, 4
  %is.shared = icmp ne i64 %shared, 0
  br i1 %is.shared, label %together, label %apart
together:
  %earlier = mul i64 %number, %threads
  %line = add i64 %earlier, 1
  %taken = getelementptr [8 x i64], ptr %arrivals, i64 %line
  call void @share(ptr %kernel, ptr %places, i64 %items, i64 %thread, i64 %threads, ptr %taken, ptr %scratch)
  br label %ran
apart:
  %is.first = icmp eq i64 %thread, 0
  br i1 %is.first, label %alone, label %ran
alone:
  call void %kernel(ptr %places, i64 0, i64 %items, ptr %scratch)
  br label %ran
ran:
  %following = add i64 %number, 1
  %must.meet = icmp ne i64 %meets, 0
  br i1 %must.meet, label %arrive, label %next
arrive:
  %everyone = add i64 %expected, %threads
  %before = atomicrmw add ptr %arrivals, i64 1 acq_rel
  br label %wait
wait:
  %spins = phi i64 [0, %arrive], [%spun, %spin], [%spun, %yield]
  %arrived = load atomic i64, ptr %arrivals acquire, align 8
  %all = icmp sge i64 %arrived, %everyone
  br i1 %all, label %next, label %spin
spin:
  %spun = add i64 %spins, 1
  %is.long = icmp sgt i64 %spun, 20000
  br i1 %is.long, label %yield, label %wait
yield:
  %ignored = call i32 @sched_yield()
  br label %wait
done:
  ret void
}
"""
_DRIVER_TYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)


class Jit:
    """Owns the machine code of every kernel that it has compiled or loaded."""

    def __init__(self, target: Target) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._target = target
        self._engines: list[llvm.ExecutionEngine] = []
        self._addresses: dict[str, int] = {}
        self.load(self._machine().emit_object(self._optimised(_DRIVER)), ["drive"])
        self.drive: Callable[[int, int, int, int, int, int], None] = _DRIVER_TYPE(self.address_of("drive"))

    def address_of(self, name: str) -> int:
        return self._addresses[name]

    def addresses(self, kernels: Sequence[CpuKernel]) -> list[int]:
        """Compiles those that are new."""
        names = list(map(kernel_name, kernels))
        fresh = {name: kernel for name, kernel in zip(names, kernels, strict=True) if name not in self._addresses}
        if fresh:
            self.load(self.compile(fresh.values()), fresh)
        return list(map(self.address_of, names))

    def compile(self, kernels: Iterable[CpuKernel]) -> bytes:
        """An object file that needs no other."""
        distinct = {kernel.text: kernel for kernel in kernels}.values()
        declarations = sorted({line for kernel in distinct for line in kernel.declarations})
        module = self._optimised("\n".join([*declarations, *map(_function, distinct)]))
        return bytes(self._machine().emit_object(module))

    def load(self, code: bytes, names: Iterable[str]) -> None:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        self._engines.append(engine)
        self._addresses |= {name: engine.get_function_address(name) for name in names}

    def _machine(self) -> llvm.TargetMachine:
        features = ",".join(f"+{feature}" for feature in self._target.features)
        return llvm.Target.from_default_triple().create_target_machine(features=features, opt=2, jit=True)

    def _optimised(self, source: str) -> llvm.ModuleRef:
        module = llvm.parse_assembly(source)
        machine = self._machine()
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # Kernels are vectorised and unrolled as written, so a few clean-up passes do all that -O2 would.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_new_gvn_pass()
        passes.add_loop_rotate_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
        return module


def kernel_name(kernel: CpuKernel) -> str:
    return f"kernel.{sha256(kernel.text.encode()).hexdigest()[:32]}"


def _function(kernel: CpuKernel) -> str:
    parameters = "ptr noalias %places, i64 %begin, i64 %end, ptr %scratch"
    return f"define void @{kernel_name(kernel)}({parameters}) nounwind {{\n{kernel.text}\n}}"
