"""The host's cards: finding them, leasing them and watching them. Only this package knows NVML."""
