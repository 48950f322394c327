"""Studies that stand on the API, each independent of the others."""
