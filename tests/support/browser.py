"""A browser for sign-in pages that only redirect."""

import shlex
import sys
import urllib.request

BROWSER = f"{shlex.join([sys.executable, '-I', __file__])} %s"  # This is a value for the variable of that name.


def visit(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()


if __name__ == "__main__":
    visit(sys.argv[1])
