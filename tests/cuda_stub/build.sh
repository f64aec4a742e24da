#!/usr/bin/env bash
# build.sh PYTHON FOLDER: stub CUDA libraries in FOLDER, for the onnxruntime-gpu that PYTHON has.
# Needs gcc, binutils and pip. Then: LD_LIBRARY_PATH=FOLDER PYTHON -m tests.cuda_stub.census MODEL.onnx ...
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
python=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
provider=$("$python" -c 'import importlib.util as u; print(u.find_spec("onnxruntime").submodule_search_locations[0])')/capi/libonnxruntime_providers_cuda.so
mkdir -p "$2"
out=$(cd "$2" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

needed=$(readelf -d "$provider" | grep -oE 'lib(cu|nv)[^]]*')
major=$(grep -oP '^libcudart\.so\.\K\d+' <<< "$needed")
headers=nvidia-cuda-runtime$([ "$major" -ge 13 ] || echo "-cu$major")
"$python" -m pip install -q --no-deps --target headers "$headers==$major.*"
include=$(dirname "$(find headers -name driver_types.h)")
mkdir crt  # The wheel's headers include this file, which the wheel lacks.
printf '#define __device_builtin__\n#define __host__\n#define __device__\n#define __inline__ inline\n#define __align__(n) __attribute__((aligned(n)))\n#define __builtin_align__(n) __align__(n)\n#define CUDARTAPI\n' > crt/host_defines.h

nm -D --undefined-only "$provider" | awk '$2 ~ /^_*(cu|nvrtc)/ {print $2}' > imported
library() {  # Section of stub.c, file name, symbols, and whether they are versioned.
  for symbol in $3; do echo "__attribute__((weak)) int $symbol() { return 0; }"; done > rest.c
  echo "$2 { global: *; };" > versions
  gcc -w -shared -fPIC "-D$1" "-DMAJOR=$major" -I. -I"$include" "$here/stub.c" rest.c -o "$out/$2" "-Wl,-soname,$2" ${4:+-Wl,--version-script=versions}
}
for file in $(grep -vE '^lib(cuda|cudnn)\.' <<< "$needed"); do
  name=${file%%.*}
  library "$(tr a-z A-Z <<< "${name#lib}")" "$file" "$({ grep -F "@$file" imported || true; } | cut -d@ -f1)" versioned
done
# A CUDA 12 wheel does not link the driver, and looks its functions up by name.
library CUDA libcuda.so.1 "$({ grep -v @ imported || { echo cuInit; strings "$provider" | grep -E '^cu[A-Z]\w*$'; }; } | sort -u)"
library CUDNN "$(grep '^libcudnn\.' <<< "$needed" || echo libcudnn.so.9)" "$(strings "$provider" | grep -E '^cudnn[A-Z]\w*$' | sort -u)" versioned
for name in libnvinfer libnvinfer_plugin libnvonnxparser; do library TENSORRT "$name.so.10" ""; done
