"""The sequence buffer, and the networks and losses of agents with memory. Internal, but for the buffer."""
