"""Programs that run in an image.

`base` says what a container runtime must offer, `engines` and `apptainer` hold the three that we know, and `runtimes`
chooses one. `process` is the host's handle on a program in a container, and `entry` is its counterpart inside.
"""
