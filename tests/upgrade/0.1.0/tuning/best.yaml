workers: 6
