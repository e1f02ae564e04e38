"""Starts workers from a snapshot of their parent. From `Process.start()` to the target:

1. `_supervision.attach.launch` calls the process's `_Popen`, which is `context.start`.
2. `posix.Popen` or `windows.Popen` makes a `starting.Start`, which takes or shares a snapshot.
3. The `Popen` gets a process (a fork of the fork server, an idle worker or a new interpreter),
   and sends it a `StartMessage` with the snapshot's handles.
4. There, `worker.Worker` loads the snapshot. That holds the `Process`, whose stock `_bootstrap`
   calls the target.
"""
