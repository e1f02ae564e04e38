import subprocess
def through_a_pipe():
    command = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as reader:
        original = os.dup(1)
        os.dup2(reader.stdin.fileno(), 1)
        worker = workers()
        os.dup2(original, 1)
        reader.communicate(timeout=30)
    return worker
print(workers(), through_a_pipe(), os.getpid(), flush=True)
time.sleep(200)
