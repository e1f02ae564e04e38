"""Another thread takes a helper's SIGCHLD at the last moment before the start would drop it."""

import os
import signal
import threading

from spawnsafe._launch import posix


def let_thread_take_signal():
    unblocking = (signal.SIG_UNBLOCK, [signal.SIGCHLD])
    thread = threading.Thread(target=signal.pthread_sigmask, args=unblocking)
    thread.start()
    thread.join()
    print("taken")
    return False


posix._has_unreaped_child = let_thread_take_signal
with posix._hiding_sigchld():
    os.waitpid(os.posix_spawnp("true", ["true"], os.environ), 0)
print("done")
