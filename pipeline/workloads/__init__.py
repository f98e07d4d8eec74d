"""The built-in workloads.

`params` defines the parameters of each workload once, a folder for each framework builds it, and `catalog` lists them.

These files also load inside each framework's environment, under another package name, so they import each other
relatively. `catalog` and all that it imports are read by the host too, and use the standard library alone.
"""
