"""The live view. It needs rich, so it is imported only for a terminal."""
