"""Google's Gemini dialect. It may import the shared modules of `wire`. Read `request` first."""
