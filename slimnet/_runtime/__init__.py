"""Plans, their memory, and the session that runs them."""
