"""T.im2col with a 3x3 window and no padding. On sm_90a the tensor map's upper corner ignores
the window, so a row of windows wraps at the image's width instead of the output's.

Reported in https://github.com/tile-ai/tilelang/issues/2426
"""

import tilelang.language as T
import torch


@T.prim_func
def kernel(Image: T.Tensor((1, 10, 10, 32), T.float16), Columns: T.Tensor((9, 64, 32), T.float16)):
    with T.Kernel(1, threads=128):
        patch_shared = T.alloc_shared((64, 32), T.float16)
        for tap in T.Pipelined(9, num_stages=2):
            T.im2col(Image, patch_shared, 0, tap, 3, 1, 1, 0)
            for i, j in T.Parallel(64, 32):
                Columns[tap, i, j] = patch_shared[i, j]


def make_inputs():
    generator = torch.Generator().manual_seed(0)
    image = torch.randn(1, 10, 10, 32, generator=generator).half()
    return [image, torch.zeros(9, 64, 32, dtype=torch.float16)]


def reference(image, columns):
    patches = [image[0, y : y + 8, x : x + 8] for y in range(3) for x in range(3)]
    return {1: torch.stack(patches).reshape(9, 64, 32)}
