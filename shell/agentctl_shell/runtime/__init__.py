"""The one loop: it feeds `step`, journals what comes of that, and carries out the effects.

It may import `ports`, `stores` and all below them, but no real model or tool. Read `runner` first.
"""
