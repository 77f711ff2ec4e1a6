"""-calls: exact call counts and times, from the agent."""
