"""`break` inside a loop of extent 1. TileLang removes the loop and keeps the `break`."""

import tilelang.language as T
import torch


@T.prim_func
def kernel(A: T.Tensor((32,), "int32"), Y: T.Tensor((32,), "int32")):
    with T.Kernel(1, threads=32):
        i = T.get_thread_binding()
        for _ in T.serial(1):
            if A[i] > 15:
                break
            Y[i] = 1
        Y[i] += 10


def make_inputs():
    return [torch.arange(32, dtype=torch.int32), torch.zeros(32, dtype=torch.int32)]


def reference(A, Y):
    return {1: (A <= 15).int() + 10}
