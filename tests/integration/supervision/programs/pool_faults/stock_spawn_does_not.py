process = context.Process(target=len, args=(bytes(10**7),))
process.start()
process.join()
print(process.exitcode)
