SERVICE_KEY = "made-up-key-in-source"
COMPUTE_SECONDS = 0.03
