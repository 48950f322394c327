"""The devices that take jobs, and the query that finds them."""
