"""A real model with no key: llama.cpp's server, started for one run and stopped with it.

It may import what `models` may. Read `serve` first. `convert`, `download` and `install` run as child processes.
"""
