"""The default dtype, seed and an open no_grad block apply to inference."""
# needs: torch

import multiprocessing

import torch

model = None


def infer(rows):
    output = model(torch.randn(rows, 3))
    return str(output), output.dtype, output.requires_grad


def main():
    global model
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    torch.set_printoptions(precision=2)
    torch.manual_seed(3)
    model = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Flatten(0)).eval()
    with torch.no_grad():
        print(infer(1))
        with multiprocessing.Pool(1) as pool:
            print(pool.apply(infer, (3,)))


if __name__ == "__main__":
    main()
