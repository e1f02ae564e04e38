import multiprocessing as mp


class Service(mp.Process):
    def run(self):
        print(type(counts))


counts = mp.RawArray("i", 3)
service = Service()
service.start()
service.join()
