"""SDePER 2.1.0's estimator (Liu et al. 2024, Genome Biology 25:271), on unstir's engine."""
