"""What Halfwise asks of the machine: files, processes, caches, downloads and onnxruntime."""
