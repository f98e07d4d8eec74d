"""How a launch's process starts, takes its steps and ends."""
