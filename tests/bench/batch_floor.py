"""The least that can do a batch: httpx and json, the same requests, a line for each item, no checks and no journal."""

import asyncio
import json
import sys
from pathlib import Path

import httpx

url, sample, items, jobs, clients = sys.argv[1:]
request = json.loads(Path(sample).read_text())


async def work(lines, client):
    for item in map(json.loads, lines):
        messages = [*request["messages"][:-1], {"role": "user", "content": f"Triage: {item['body']}"}]
        async with client.stream("POST", f"{url}/chat/completions", json=request | {"messages": messages}) as reply:
            events = [json.loads(line[5:]) async for line in reply.aiter_lines() if line.startswith("data: {")]
        text = "".join(event["choices"][0]["delta"].get("content", "") for event in events)
        print(json.dumps({"item": item, "text": text}), flush=True)


async def main():
    context = httpx.create_ssl_context()
    pool = [httpx.AsyncClient(timeout=None, verify=context) for _ in range(int(clients))]
    with open(items) as lines:
        await asyncio.gather(*(work(lines, pool[job % len(pool)]) for job in range(int(jobs))))


asyncio.run(main())
