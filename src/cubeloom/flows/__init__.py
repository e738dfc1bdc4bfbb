"""Steps that read, call and write, and the Prefect flows that string them together."""
