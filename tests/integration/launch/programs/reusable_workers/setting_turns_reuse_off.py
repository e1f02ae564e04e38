first = workers()
psutil.Process(first).kill()
second = workers()
print(first != second, second == workers())
os.environ["SPAWNSAFE_REUSE"] = "0"
third = workers()
print(third != second, psutil.pid_exists(second), psutil.pid_exists(third))
os.environ["SPAWNSAFE_REUSE"] = "never"
try:
    workers()
except ValueError as error:
    print(error)
