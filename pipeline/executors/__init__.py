"""Where GPU work runs: in this process, or as a Slurm job. The case's executor decides.

    dispatch    each kind of GPU work, with the signature that it has in its own package. Callers use only this
    jobs        a job's life, seen from the machine that submits it: waiting, trying again, cancelling
    job_folder  the files through which a job gets its call and gives its answer
    slurm       Slurm's commands
    probe       the small job with which `doctor` looks at a node
    __main__    the program that a job runs

A Kubernetes pod is Airflow's to make (`scheduler.kubernetes`). Inside one, the work runs in this process.
"""
