"""`tune`: search for the config with the most throughput within a latency budget."""
