"""Tools and hooks that are Python functions.

Read `decorators` first: it marks a function. `signatures` and `schema` say what the model is told of it, `convert`
turns JSON into its arguments and its value into a result, `tool` calls it, and `plugins` finds the functions of a run.
The package may import `config`, `ports` and the core. It never imports pydantic, and knows a model by its class.
"""
