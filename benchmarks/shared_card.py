"""Shows that a GPU replays a CUDA graph at another speed once two processes have shared it. It uses plain torch.

python benchmarks/shared_card.py
"""

import multiprocessing
import time

SECONDS, REPLAYS_A_BLOCK = 0.8, 8


def serve(connection):
    """Capture a small transformer's step, and answer each request with the milliseconds of one replay."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(256, 4, 512, batch_first=True)
    model, batch = torch.nn.TransformerEncoder(layer, 12).cuda(), torch.randn(1, 128, 256, device="cuda")

    def step():
        model.zero_grad()
        model(batch).sum().backward()

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    while connection.recv():
        started, replays = time.perf_counter(), 0
        while time.perf_counter() - started < SECONDS:
            for _ in range(REPLAYS_A_BLOCK):
                graph.replay()
            torch.cuda.synchronize()
            replays += REPLAYS_A_BLOCK
        connection.send(1000 * (time.perf_counter() - started) / replays)


def start():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
    return ours


def show(label, process):
    process.send(True)
    print(f"{process.recv():.2f} ms  {label}", flush=True)


if __name__ == "__main__":
    first = start()
    show("the first process, alone", first)
    second = start()
    show("a second process, beside the idle first", second)
    show("the first again", first)
    show("the second again", second)
