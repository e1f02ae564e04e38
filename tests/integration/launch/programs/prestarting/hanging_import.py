sys.path.append("site-packages")
os.environ["PARENT"] = str(os.getpid())
import slow
multiprocessing.Process(target=slow.work).start()
