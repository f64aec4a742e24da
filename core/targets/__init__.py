"""Where a model will run, as data: kernels, fusions, the op table and costs."""
