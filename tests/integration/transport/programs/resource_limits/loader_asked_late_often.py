import big, time, torch
open("full", "w").close()
batches = iter(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=lambda _: big))
while batches._worker_result_queue.empty():
    time.sleep(0.1)
time.sleep(0.5)
for _ in range(2):
    try:
        next(batches)
    except RuntimeError as error:
        print(type(error).__name__, "page file" in str(error))
