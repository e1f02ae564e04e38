# needs: capstone
from multiprocessing import Process, Queue
import capstone

md = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
md.syntax = capstone.CS_OPT_SYNTAX_ATT
md.detail = True

FUNCTIONS = {"add": "554889e58d04375dc3", "zero": "31c0c3", "load": "488b47084883c001c3"}


def disassemble(name, out):
    code = bytes.fromhex(FUNCTIONS[name])
    out.put(
        (
            name,
            [f"{i.mnemonic} {i.op_str} ; {len(i.operands)} ops" for i in md.disasm(code, 0x1000)],
        )
    )


if __name__ == "__main__":
    out = Queue()
    procs = [Process(target=disassemble, args=(name, out)) for name in FUNCTIONS]
    for p in procs:
        p.start()
    listing = dict(out.get(timeout=20) for _ in procs)
    for p in procs:
        p.join()
    for name in sorted(listing):
        print(name + ":", *listing[name], sep="\n    ")
