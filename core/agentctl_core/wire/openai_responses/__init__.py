"""OpenAI's Responses dialect. It may import the shared modules of `wire`. Read `request` first."""
