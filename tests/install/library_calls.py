"""Run by test_wheel.py in an environment that has only the base install, and no book."""

import json
from functools import partial
from importlib import metadata

import tilelang
import tilelang.language as T
import torch

import tilebook
from tilebook.kernels.gemm_relu import gemm_relu, gemm_relu_reference
from tilebook.live.compiler import compile_for


@tilelang.jit
def scale(X, factor=2, tile=128):
    N = T.const("N")
    X: T.Tensor((N,), T.float32)
    Y = T.empty((N,), T.float32)
    with T.Kernel(T.ceildiv(N, tile), threads=128) as block:
        for i in T.Parallel(tile):
            Y[block * tile + i] = factor * X[block * tile + i]
    return Y


def double(x):
    return 2 * x


def make_inputs(N=1000):
    return [torch.randn(N)]


(x,) = make_inputs()
A = torch.randn(256, 256, dtype=torch.bfloat16)
with tilebook.simulated():
    simulated = scale(x)
timed = {"inputs": make_inputs, "reference": double, "baselines": {"PyTorch": double}}
timing = tilebook.measure("scale", {"ours": scale}, bytes_moved=8000, **timed)
tuning = tilebook.tune("tiles", scale, [{"tile": 128}, {"tile": 256}], bytes_moved=8000, **timed)
lab = tilebook.Lab(
    "double",
    double,
    make_inputs,
    sizes=[{"N": 300}],
    timed=tilebook.Lab.Timed({"N": 4096}, bytes_moved=8 * 4096),
)
compiled = compile_for("sm_90a", gemm_relu, A, A)
results = {
    "tilelang": metadata.version("tilelang"),
    "package": tilebook.__file__,
    "simulate": tilebook.simulate(scale, x, target="sm_80").equal(double(x)),
    "simulated": simulated.equal(double(x)),
    "verify": str(tilebook.verify(gemm_relu, A, A, reference=gemm_relu_reference)),
    "measure": str(timing),
    "tune": list(tuning.candidates),
    "ptx": "wgmma" in compiled.ptx,
    "sass": "HGMMA" in compiled.sass,
    "grades": [lab.grade(answer).passed for answer in (scale, partial(scale, factor=3))],
}
print(json.dumps(results))
