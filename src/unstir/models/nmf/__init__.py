"""Best-rank nonnegative matrix factorisation."""
