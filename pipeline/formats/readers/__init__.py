"""One module for each format. Each has the two functions of `formats.model.Reader`."""
