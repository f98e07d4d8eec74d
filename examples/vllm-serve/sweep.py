"""Run vLLM's load generator once for each request rate. The arguments after `--` are passed on to it."""

import argparse
import subprocess

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--run", type=int, required=True, help="how many sweeps this server has already served")
parser.add_argument("--rates", required=True, help="requests a second, with commas between them")
parser.add_argument("arguments", nargs="*")
options = parser.parse_args()

rates = options.rates.split(",")
for position, rate in enumerate(rates):
    # Prompts that the server has seen would be answered from its prefix cache, so each load draws its own.
    seed = options.run * len(rates) + position
    load = [f"--request-rate={rate}", f"--seed={seed}", "--save-result", "--append-result"]
    subprocess.run(["vllm", "bench", "serve", *options.arguments, *load], check=True)
