"""The public items of the library crates, as rustdoc lists them."""

import html
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from builds import CARGO_FOLDER, run

# Not the program's own crate, whose library exists for its tests.
PACKAGES = ["nvmeofd-nvme", "nvmeofd-controller", "nvme-sys", "nvmeofd-verbs", "nvmeofd-engine", "nvmeofd-config"]
PAGES = CARGO_FOLDER / "doc"
# Each released type that has another name now, by the re-exports that keep the old one.
RENAMED = {
    old: new
    for file in Path(__file__).parents[2].glob("target/*/src/compat.rs")
    for new, old in re.findall(r"\b([A-Z]\w+) as ([A-Z]\w+)", file.read_text())
}


def rust_items(tree: Path) -> Iterator[str]:
    shutil.rmtree(PAGES, ignore_errors=True)
    run("cargo", "doc", "-q", "--no-deps", *(f"--package={name}" for name in PACKAGES), folder=tree)
    for listing in PAGES.glob("*/all.html"):
        for link, name in re.findall(r'<li><a href="([^"#]+)">([^<]+)</a>', listing.read_text()):
            yield from item(f"{listing.parent.name}::{name}", (listing.parent / link).read_text())


def plain(markup: str) -> str:
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def signature(markup: str, owner: str) -> str:
    """Without what callers cannot depend on: the names of parameters, the spelling of types, and the layout."""
    text = re.sub(r"(?<=[(,]) ?\w+: ", "", plain(markup)).replace(", )", ")").replace("( ", "(").replace(",)", ")")
    text = re.sub(r"\bSelf\b", owner.rsplit("::", 1)[1], text).replace(", Error>", ">")
    text = re.sub(r"\w+", lambda word: RENAMED.get(word[0], word[0]), text)
    return text.replace("const fn", "fn").split(" = ")[0].rstrip(";")


def item(name: str, page: str) -> Iterator[str]:
    yield name
    # Those of the standard library's blanket traits are not ours to keep.
    page = page.split('id="blanket-implementations"')[0]
    own, _, traits = re.split(r'(id="(?:trait-implementations|synthetic-implementations|implementors)"|\Z)', page, maxsplit=1)
    for header in re.findall(r'(?s)<h4 class="code-header">(.*?)</h4>', own):
        yield f"{name} has {signature(header, name)}"
    for trait in set(re.findall(r'<section id="impl-(\w+)[^"]*-for-', traits)) - {"Drop", "Freeze", "UnsafeUnpin"}:
        yield f"{name} implements {trait}"

    declared = re.search(r'(?s)<pre class="rust item-decl">(.*?)</pre>', page)
    declaration = plain(declared[1]) if declared else ""
    if re.match(r"pub (const |unsafe )*(fn|const) ", declaration):
        yield f"{name} is {signature(declared[1] if declared else '', name)}"
    members = sorted(set(re.findall(r'id="(?:structfield|variant)\.([\w.]+)"', own)))
    yield from (f"{name} has {member}" for member in members)
    # One more would break a literal, a match or an implementation.
    if members and "private fields" not in declaration and "non_exhaustive" not in declaration:
        yield f"{name} has no more than {', '.join(members)}"
    if declaration.startswith("pub trait"):
        yield f"{name} requires no more than {sorted(re.findall(r'id=.tymethod[.]([a-z_0-9]+)', own))}"
