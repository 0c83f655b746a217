"""Read models and their queries. All of them are disposable: the log rebuilds them."""
