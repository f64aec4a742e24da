"""onnxruntime's CPU provider. It computes low nodes in fp32 anyway, so the only gain is a smaller file."""

from dataclasses import replace

from .cuda import CUDA
from .kernels import Registry

# Every node stays fp32, so the fusions and costs inherited from CUDA decide nothing, and no estimate is shown.
CPU = replace(CUDA, name="cpu", label="CPU", kernels=None, declines=lambda _: None, intermediates={})
# For asking which ops the CPU provider has: here the placement "gpu" means that it has one.
CPU_KERNELS = replace(CPU, label="the CPU provider", kernels=Registry("cuda_kernels.json", "cpu"))
