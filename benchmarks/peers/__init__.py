"""Halfwise beside the other fp16 converters for ONNX: python -m benchmarks.peers"""
