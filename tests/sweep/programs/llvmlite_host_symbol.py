"""A Python callback added as a symbol is called by code that a worker compiles."""
# needs: llvmlite

import ctypes
from multiprocessing import Pool

import llvmlite.binding as llvm

UNARY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32)
SOURCE = """
declare i32 @postage(i32)
define i32 @gross(i32 %net) {
  %extra = call i32 @postage(i32 %net)
  %sum = add i32 %net, %extra
  ret i32 %sum
}
"""


@UNARY
def postage(net):
    return 0 if net >= 50 else 6


llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.add_symbol("postage", ctypes.cast(postage, ctypes.c_void_p).value)


def totals(orders):
    machine = llvm.Target.from_default_triple().create_target_machine()
    with llvm.create_mcjit_compiler(llvm.parse_assembly(SOURCE), machine) as engine:
        engine.finalize_object()
        gross = UNARY(engine.get_function_address("gross"))
        return [gross(net) for net in orders]


if __name__ == "__main__":
    with Pool(1) as pool:
        print(pool.apply(totals, ([20, 80],)))
