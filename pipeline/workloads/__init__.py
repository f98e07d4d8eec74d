"""The built-in workloads: `params` defines each once, a folder for each framework builds it, `catalog` lists them.

These files also load inside each framework's environment, under another package name. So they import each other
relatively, and outside the framework folders they use the standard library alone.
"""
