"""`make bench`, or `make bench BENCH='latency batch'` for those that you name. docs/speed.md has the method."""

import sys
from importlib import import_module

for name in sys.argv[1:] or ("processes", "latency", "reducer", "growth", "serving", "workers"):
    print(f"\n# {name}", flush=True)
    import_module(f"bench.{name}").main()
