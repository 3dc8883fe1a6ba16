from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

def sources(predecessors: Mapping[Any, Collection[Hashable]]) -> list[Hashable]: ...
def walk(
    neighbours: dict[Any, Any], roots: list[Hashable], directed: bool
) -> tuple[list[Hashable], list[int], list[int]]: ...
def look_up(
    attributes: Mapping[Any, Mapping[Any, Any]], nodes: Iterable[Hashable], label: Hashable
) -> list[Any]: ...
