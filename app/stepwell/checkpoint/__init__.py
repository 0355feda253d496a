"""Where threads are saved: one interface, kept in memory or in SQL."""
