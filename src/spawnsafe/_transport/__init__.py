"""Takes a pickle, with its buffers and handles, from the parent to a worker, as a *payload*.

A payload's body has three parts, end to end. It goes down the pipe if it is small, and otherwise
into an anonymous file. `PayloadHeader` says where each part begins.

    small blocks | table | pickle

*Blocks* are copies of the parent's memory, such as arrays' data. Large blocks lie outside the body,
in *segments*: anonymous files that workers map, and that later snapshots reuse if unchanged. The
table holds where each block is, why each uncarried object stayed behind, and the snapshot's header.
"""
