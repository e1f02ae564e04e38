import subprocess
ours, theirs = context.Pipe()
ours.send(subprocess.CalledProcessError(returncode=2, cmd="ls"))
message = theirs.recv_bytes()
print(b"spawnsafe" in message, __import__("pickle").loads(message))
