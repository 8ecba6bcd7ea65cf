"""OpenAI's Chat Completions dialect. It may import the shared modules of `wire`. Read `request` first."""
