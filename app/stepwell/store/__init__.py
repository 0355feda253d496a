"""Long-term memory: items that outlive threads."""
