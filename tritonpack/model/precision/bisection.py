"""Find the few nodes whose conversion costs a model its accuracy."""

from collections.abc import Callable, Sequence

MOST_TRIALS = 40


def find_sensitive(nodes: Sequence[str], passes: Callable[[list[str]], bool]) -> list[str]:
    """Nodes to keep, for a model that fails with none kept and passes with all.

    The shortest run from the start that passes ends in a sensitive node. Those before it are searched again with
    that one kept, until none is needed. When the trials run out, all that are still in doubt are kept.
    """
    found: list[str] = []
    doubtful, trials = len(nodes), 0
    while doubtful:
        failing = 0
        while doubtful - failing > 1 and trials < MOST_TRIALS:
            middle, trials = (failing + doubtful) // 2, trials + 1
            if passes([*nodes[:middle], *found]):
                doubtful = middle
            else:
                failing = middle
        if trials >= MOST_TRIALS:
            break
        doubtful, trials = doubtful - 1, trials + 1
        found.insert(0, nodes[doubtful])
        if not doubtful or passes(found):
            return found
    return [*nodes[:doubtful], *found]
