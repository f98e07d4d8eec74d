LATENCY_MS = 20

print(f"Latency: {LATENCY_MS} ms")
