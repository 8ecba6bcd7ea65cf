"""Tools and hooks that are Python functions. Every run imports `discovery`, so this file imports nothing."""
