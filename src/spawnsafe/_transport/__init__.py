"""Takes a pickle, with its buffers and handles, from the parent to a worker, as a *payload*.

A payload's body has three parts, end to end. It goes down the pipe if it is small, and otherwise
into an anonymous file. `PayloadHeader` says where each part begins.

    small blocks | table | pickle

Blocks are copies of the parent's memory, such as arrays' data. Large ones lie outside the body, in
*segments*: anonymous files that workers map, and that later snapshots use again if unchanged. The
table holds each block's `Placement`, the uncarried objects' obstacles, and the snapshot's header.
"""
