"""Prints, as JSON, what happens to TorchScript globals, and if torch changes its private parts."""
import functools
import json
import multiprocessing
import warnings

import torch
from torch.utils.data import _utils

warnings.simplefilter("ignore")
teacher = torch.jit.script(torch.nn.Linear(300, 300))
student = torch.jit.trace(torch.nn.Linear(2, 1), torch.ones(2))
stock_loop = _utils.worker._worker_loop


def loaded_modules():
    """Return how many TorchScript modules this process holds in C++."""
    return sum("_c" in object.__getattribute__(m, "__dict__") for m in (teacher, student))


def use_one():
    before = loaded_modules()
    return before, student(torch.ones(2)).item(), loaded_modules(), isinstance(teacher, torch.nn.Module)


def with_other_parameters(added):
    raise AssertionError("only its signature is read")


def error_of(function):
    try:
        function()
    except RuntimeError as error:
        return str(error)


def with_another_order(added, done_event, data_queue, index_queue, init_fn, collate_fn, dataset):
    data_queue.put((dataset, index_queue.get(), collate_fn(1)))


def start_as_loader(loop, *arguments):
    """Start a function as if it were the `_worker_loop` of another release of torch."""
    loop.__module__, loop.__name__ = stock_loop.__module__, stock_loop.__name__
    wrapper = functools.wraps(loop)(lambda *given: loop(*given))
    worker = multiprocessing.Process(target=wrapper, args=arguments)
    worker.start()
    return worker


def run_with_another_order():
    batches, done, seen = multiprocessing.Queue(), multiprocessing.Event(), []
    for number in range(2):
        indexes = multiprocessing.Queue()
        indexes.put(number)
        start_as_loader(with_another_order, 0, done, batches, indexes, None, str, "rows").join()
        seen.append(batches.get(timeout=60))
    return seen


if __name__ == "__main__":
    seen = {}
    stock = torch._C._get_cudnn_benchmark, torch._C._set_qengine
    del torch._C._get_cudnn_benchmark, torch._C._set_qengine
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with multiprocessing.Pool(1) as pool:
            seen["missing names"] = [pool.apply(abs, [-1]), str(caught[0].message)]
    torch._C._get_cudnn_benchmark, torch._C._set_qengine = stock

    with torch.no_grad():
        student.weight.fill_(2), student.bias.fill_(1)
    with multiprocessing.Pool(1) as pool:
        seen["scripts"] = pool.apply(use_one)
    seen["another order"] = run_with_another_order()
    seen["missing parameters"] = error_of(lambda: start_as_loader(with_other_parameters, 0))
    print(json.dumps(seen))
