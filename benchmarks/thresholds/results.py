"""Results that are saved as they come, so that a later run goes on from them."""

import json
from collections import defaultdict


class Results:
    def __init__(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        text = path.read_text() if path.exists() else ""
        path.write_text(text := text[: text.rfind("\n") + 1])  # a killed run may leave half a line
        self.path, self.saved = path, defaultdict(dict)
        for name, seed, result in map(json.loads, text.splitlines()):
            self.saved[name][seed] = result

    def get(self, name, seed, run, *arguments):
        """Return a result, from ``run(*arguments)`` unless it is saved."""
        if seed not in self.saved[name]:
            self.saved[name][seed] = run(*arguments)
            with self.path.open("a") as file:
                print(json.dumps([name, seed, self.saved[name][seed]]), file=file)
        return self.saved[name][seed]

    def of(self, name):
        return list(self.saved[name].values())
