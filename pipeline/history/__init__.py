"""The past: importing it, excluding a part of it, and replaying it."""
