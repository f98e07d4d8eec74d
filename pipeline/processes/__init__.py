"""Child processes that cannot outlive us, and the variables that they are given."""
