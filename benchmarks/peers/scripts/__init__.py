"""Programs that the benchmark starts. They import nothing from this project, so any environment can run them."""
