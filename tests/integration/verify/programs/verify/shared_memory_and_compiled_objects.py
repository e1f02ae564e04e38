import multiprocessing, numpy, pandas, torch
tensor = torch.zeros(1).share_memory_()
view = numpy.frombuffer(multiprocessing.RawArray("d", 1))
frame, stream, sparse = pandas.DataFrame({"a": [1]}), torch.Generator(), torch.eye(2).to_sparse()
def work():
    written.wait()
    print(tensor.tolist(), view.tolist())
    return frame, stream, sparse
written = multiprocessing.Event()
process = multiprocessing.Process(target=work)
process.start()
tensor += 1
view += 1
written.set()
process.join()
