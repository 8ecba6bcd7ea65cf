"""The artifact tools, and the content of artifacts."""
