"""The combinatorics of regions, which are frozensets of variable numbers.

The inner regions are the intersections of the outer ones. Each region r has the counting number

    c_r = 1 - Σ c_s, over the regions s that strictly contain it.

Yedidia, Freeman and Weiss, "Constructing free-energy approximations and generalized belief
propagation algorithms", 2005.
Mateescu, Kask, Gogate and Dechter, "Join-graph propagation algorithms", 2010.
"""


cdef dict index_by_variable(list sets):
    cdef dict index = {}
    cdef Py_ssize_t i
    for i in range(len(sets)):
        for variable in <frozenset>sets[i]:
            if variable in index:
                (<list>index[variable]).append(i)
            else:
                index[variable] = [i]
    return index


def supersets(list parts, list wholes):
    """For each part, list the wholes that contain it. Only its rarest variable's are tried."""
    cdef dict index = index_by_variable(wholes)
    cdef list found = [], nothing = [], fewest, holders
    for part in parts:
        fewest = None
        for variable in <frozenset>part:
            holders = index.get(variable, nothing)
            if fewest is None or len(holders) < len(fewest):
                fewest = holders
        found.append([i for i in fewest if part <= wholes[i]])
    return found


def intersections(list outer, Py_ssize_t most_steps):
    """Return all intersections of two or more variables, or None if that takes too many steps.

    Every one lies in an outer region, and is an intersection of that region's overlaps.
    """
    cdef dict index = index_by_variable(outer)
    cdef set found = set(), inside, overlaps
    cdef list holders
    cdef frozenset region
    for region in outer:
        # An overlap of two variables is met without the commonest one, which may be a hub.
        holders = sorted([index[variable] for variable in region], key=len)
        holders.pop()
        overlaps = {region & outer[i] for sharing in holders for i in <list>sharing}
        overlaps.discard(region)
        most_steps -= sum([len(sharing) for sharing in holders])
        inside = set()
        for overlap in overlaps:
            if len(overlap) > 1 and overlap not in inside:
                most_steps -= len(inside)
                if most_steps < 0:
                    return None
                inside.update([part for part in [overlap & old for old in inside] if len(part) > 1])
                inside.add(overlap)
        found |= inside
    return found


def counting_numbers(list inner, list parents):
    """Return numbers for inner regions, such that each with those around it sums to one."""
    cdef list around = supersets(inner, inner), counts = [0] * len(inner)
    cdef list sizes = [-len(region) for region in inner]
    for i in sorted(range(len(inner)), key=sizes.__getitem__):
        counts[i] = 1 - len(parents[i]) - sum([counts[j] for j in <list>around[i]])
    return counts


def join_tree(list outer):
    """Return a junction tree's edges as {(child, parent): separator}, leaves first; or None.

    This is maximum cardinality search: next is always a region with the most variables seen.
    """
    cdef dict index = index_by_variable(outer), first_seen = {}
    cdef list n_seen = [0] * len(outer), order = [], edges = []
    cdef list queues = [[] for _ in range(1 + max(map(len, outer), default=0))]
    cdef Py_ssize_t i, j, level = 0
    queues[0].extend(range(len(outer)))
    while len(order) < len(outer):
        while not queues[level]:
            level -= 1
        i = queues[level].pop()
        if n_seen[i] != level:
            continue
        n_seen[i] = -1
        shared = frozenset([variable for variable in outer[i] if variable in first_seen])
        if shared:
            parent = order[max([first_seen[variable] for variable in shared])]
            if not shared <= outer[parent]:
                return None
            edges.append(((i, parent), shared))
        for variable in outer[i] - shared:
            first_seen[variable] = len(order)
            for j in index[variable]:
                if n_seen[j] >= 0:
                    n_seen[j] += 1
                    queues[n_seen[j]].append(j)
                    level = max(level, n_seen[j])
        order.append(i)
    return dict(reversed(edges))


def short_loops(list scopes, Py_ssize_t n_variables, bint chordless, Py_ssize_t most_loops):
    """Return the loops of three or four variables, or None if there are more than `most_loops`.

    With `chordless`, only the squares without a diagonal. Each loop is found from its variable of
    highest degree, so that hubs cost no more than their edges.
    """
    cdef list around = [set() for _ in range(n_variables)], loops = [], middles
    cdef dict paths
    cdef Py_ssize_t i, j
    for scope in scopes:
        for variable in scope:
            (<set>around[variable]).update(scope)
    for top in sorted(range(n_variables), key=[-len(near) for near in around].__getitem__):
        paths = {}
        for middle in list(around[top]):
            around[middle].discard(top)
        for middle in around[top]:
            for end in around[middle]:
                if end != middle:
                    paths.setdefault(end, []).append(middle)
        for end, middles in paths.items():
            if end in around[top]:
                if chordless:
                    continue
                loops.extend([frozenset((top, middle, end)) for middle in middles if middle < end])
            for i in range(len(middles)):
                for j in range(i):
                    if not (chordless and middles[i] in around[middles[j]]):
                        loops.append(frozenset((top, middles[i], end, middles[j])))
                if len(loops) > most_loops:
                    return None
    return loops


cdef double n_entries(variables, const Py_ssize_t[::1] cardinalities):
    cdef double size = 1
    cdef Py_ssize_t variable
    for variable in variables:
        size *= cardinalities[variable]
    return size


cdef list split_bucket(list items, const Py_ssize_t[::1] cardinalities, double most_entries):
    """Group (scope, source) pairs, largest first, each where it adds least; give (union, group)."""
    cdef list groups = [], sizes = [-n_entries(item[0], cardinalities) for item in items]
    cdef double growth, least
    for i in sorted(range(len(items)), key=sizes.__getitem__):
        best, least = None, float("inf")
        for group in groups:
            growth = n_entries(items[i][0] - group[0], cardinalities)
            if growth < least and (
                growth == 1 or growth * n_entries(group[0], cardinalities) <= most_entries
            ):
                best, least = group, growth
        if best is None:
            groups.append((set(items[i][0]), [items[i]]))
        else:
            best[0].update(items[i][0])
            best[1].append(items[i])
    return groups


def join_graph(
    list scopes, list ranks, const Py_ssize_t[::1] cardinalities, double most_entries
):
    """Eliminate by rank in mini-buckets; return the clusters, and the edges as `join_tree` does.

    The edges that carry any one variable form a tree over the clusters that hold it.
    """
    cdef list buckets = [[] for _ in ranks], clusters = []
    cdef dict edges = {}
    rank_of = ranks.__getitem__
    for scope in scopes:
        buckets[min(map(rank_of, scope))].append((scope, -1))
    for variable in sorted(range(len(ranks)), key=rank_of):
        previous, alone = -1, frozenset([variable])
        for union, items in split_bucket(buckets[ranks[variable]], cardinalities, most_entries):
            # A cluster that would add nothing to a message is left to the one that sent it.
            cluster = max([source if len(scope) == len(union) else -1 for scope, source in items])
            if cluster < 0:
                cluster = len(clusters)
                clusters.append(frozenset(union))
            for scope, source in [*items, (alone, previous)]:
                if source >= 0 and source != cluster:
                    pair = (cluster, source) if (cluster, source) in edges else (source, cluster)
                    edges[pair] = scope | edges.get(pair, scope)
            previous, rest = cluster, frozenset(union) - alone
            if rest:
                buckets[min(map(rank_of, rest))].append((rest, cluster))
    return clusters, edges
