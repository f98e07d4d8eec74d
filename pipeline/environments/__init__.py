"""The interpreters and packages that cases run in, and the cache that holds them."""
