"""Fixed blocks of rows, on threads or on a cluster."""
