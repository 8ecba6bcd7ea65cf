"""The system prompt: guidance, the facts of the surroundings, the user's notes, instructions and skills.

It may import `config` and all below that. Read `system` first: it lists the sections.
"""
