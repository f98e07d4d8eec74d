# One image for the servers and the workers. Frameworks are not in it: each worker builds them into its cache volume.
FROM python:3.11-slim

# git for revisions and bisection, and a compiler for torch.compile and Triton.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential git \
    && rm -rf /var/lib/apt/lists/*

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt uv \
    && uv pip install --system --no-cache --compile-bytecode \
        --constraints /source/constraints.txt --build-constraints /source/constraints.txt /source

# The mounted suite belongs to a user of the host, and git refuses to read another user's repository unless told to.
RUN git config --system --add safe.directory /suite && git config --system --add safe.directory '/suite/*'

# A new volume takes its owner from the folder that it covers.
RUN useradd --create-home --uid 1000 nightbench \
    && install -d -o nightbench /data /data/airflow /data/airflow/logs /cache /artifacts
USER nightbench
ENV NIGHTBENCH_HOME=/data NIGHTBENCH_CACHE=/cache
WORKDIR /data
CMD ["nightbench", "--help"]
