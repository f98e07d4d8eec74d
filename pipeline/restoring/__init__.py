"""Gets a version of a case ready to run: its files, its environment and its lines of the suite.

versions     the four ways to get one: as it is today, as checked out, at a revision, or as recorded
cases        records the keys of a case, and makes a case of them again
workspace    the folder that it runs in, and the check that it read no other side's files
relocating   rewrites the absolute paths that would lead it back to today's files
builds       refuses today's build of a program whose sources were others
import_path  makes Python take that folder's code, however the package is installed
"""
