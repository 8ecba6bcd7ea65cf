"""Internal: `agentctl serve`. A task is a session, and its journal is all that is stored of it."""
