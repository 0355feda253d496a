"""From a config file to graphs that are ready to run, on either engine."""
