"""nightbench: a nightly performance pipeline for ML workloads on GPUs."""
