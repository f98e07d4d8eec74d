"""The program that runs inside a framework's environment. Standard library only, Python 3.9 or newer.

It is started by path and loaded under a private package name, so all its imports are relative.
"""
