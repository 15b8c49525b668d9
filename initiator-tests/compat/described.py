"""What a program says of itself without serving: its command line and its schema."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from builds import run

# Packagers use it, though the help leaves it out.
HIDDEN_SUBCOMMANDS = ["manuals"]


def command_line(program: Path, *words: str) -> Iterator[str]:
    name, text = " ".join(["nvmeofd", *words]), run(program, *words, "-h")
    yield name
    arguments = 0
    for entry in re.split(r"\n(?= {2,6}[-<\[])", text)[1:]:
        head = re.split(r"\s{2,}|\n", entry.strip())[0]
        names = re.findall(r"(?<!\S)--?[\w-]+", head)
        if not names:
            arguments += 1
            names = [f"argument {arguments}"]
        values = re.search(r"\[possible values: (.*?)\]", entry, re.DOTALL)
        for own in names:
            yield f"{name} {own}" + (" VALUE" if own.startswith("-") and "<" in head else "")
            yield from (f"{name} {own} may be {value}" for value in re.findall(r"[\w-]+", values[1] if values else ""))
    listed = re.search(r"Commands:\n(.*?)\n\n", text, re.DOTALL)
    subcommands = re.findall(r"(?m)^  (\S+)", listed[1]) if listed else []
    for subcommand in {*subcommands, *([] if words else HIDDEN_SUBCOMMANDS)} - {"help"}:
        yield from command_line(program, *words, subcommand)


def yaml_keys(released: Path, today: Path) -> tuple[set[str], set[str]]:
    before, after = (set(schema_facts(json.loads(run(program, "schema")), "")) for program in (released, today))
    # A key that now takes any string still takes each word that it had.
    widened = {fact for fact in before if fact.partition(' may be "')[0] + " may be any string" in after}
    return before, after | widened


def schema_facts(schema: dict[str, Any], path: str) -> Iterator[str]:
    kinds = schema.get("type", [])
    if "enum" in schema:
        yield from (f"{path} may be {json.dumps(value)}" for value in schema["enum"])
    else:
        yield from (f"{path} may be any {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds))
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key} is a key"
        if key not in schema.get("required", []):
            yield f"{path}.{key} is optional"
        yield from schema_facts(inner, f"{path}.{key}")
    for choice in schema.get("anyOf", []):
        yield from schema_facts(choice, path)
    for keyword, suffix in [("items", "[]"), ("additionalProperties", ".*")]:
        if isinstance(schema.get(keyword), dict):
            yield from schema_facts(schema[keyword], path + suffix)
