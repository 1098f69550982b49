"""How cost grows with the work, on each path that no row covers. It prints Markdown tables."""

import sys

from . import cycle, offline, paths

TABLES = {
    "robots": cycle.robots,
    "joints": cycle.joints,
    "observers": cycle.observers,
    "gateway": cycle.gateway,
    "chunks": paths.chunks,
    "bindings": paths.bindings,
    "clients": paths.clients,
    "start-up": offline.start_up,
    "logs": offline.logs,
}


def cell_text(value: str | float) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


names = sys.argv[1:] or list(TABLES)
if unknown := set(names) - set(TABLES):
    sys.exit(f"there is no table {min(unknown)!r}; choose from {', '.join(TABLES)}")
for name in names:
    for index, row in enumerate(TABLES[name]()):
        if index == 0:
            print(f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(map(cell_text, row.values()))} |", flush=True)
