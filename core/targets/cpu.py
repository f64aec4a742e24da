"""onnxruntime's CPU provider. It computes low nodes in fp32 anyway, so only integer weights make it faster."""

from dataclasses import replace

from .cuda import CUDA
from .kernels import Registry

# Every node stays fp32, so the fusions and costs inherited from CUDA decide nothing, and no estimate is shown.
# At accuracy level 4 its MatMulNBits rounds each block of its input to 8 bits too, and multiplies integers. At any
# other level, a decode step with int8 weights is six times slower than in fp32.
CPU = replace(CUDA, name="cpu", label="CPU", kernels=None, declines=lambda _: None, intermediates={}, accuracy_level=4)
# For asking which ops the CPU provider has: here the placement "gpu" means that it has one.
CPU_KERNELS = replace(CPU, label="the CPU provider", kernels=Registry("cuda_kernels.json", "cpu"))
