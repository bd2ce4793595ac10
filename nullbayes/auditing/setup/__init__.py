"""Sets up an audit: the first configuration, the initial baseline and the scheduler entry."""
