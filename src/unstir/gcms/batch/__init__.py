"""Many runs as one table of compounds."""
