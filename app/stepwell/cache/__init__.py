"""Results of nodes and tasks, kept so that the same input is not computed twice."""
