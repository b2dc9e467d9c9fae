"""Search programs in the styles that chat models write. Each prints a shortest path from A to F."""

PLAIN = """
graph = {'A': ['B', 'C'], 'B': ['A', 'D'], 'C': ['A', 'E'], 'D': ['B', 'G'], 'E': ['C', 'F'], 'F': ['E', 'G'],
         'G': ['D', 'F']}
edges = [(u, v) for u in graph for v in graph[u] if u < v]
weights = {u: {v: 1 for v in graph[u]} for u in graph}
"""
_DIJKSTRA = """
def dijkstra(graph, start, goal):
    distances = {{node: {far} for node in graph}}
    distances[start] = 0
    heap = [(0, start, [start])]
    while heap:
        cost, node, path = {prefix}heappop(heap)
        if node == goal:
            return cost, path
        for neighbor, weight in graph[node].items():
            if cost + weight < distances[neighbor]:
                distances[neighbor] = cost + weight
                {prefix}heappush(heap, (cost + weight, neighbor, path + [neighbor]))
    return {far}, []

print(dijkstra(weights, 'A', 'F'))
"""
_QUEUES = """
def search(start, goal):
    q = {make}()
    q.put((0, [start]))
    best = None
    while not q.empty():
        cost, path = q.get()
        if path[-1] == goal and (best is None or cost < len(best) - 1):
            best = path
        for n in graph[path[-1]]:
            if n not in path:
                q.put((cost + 1, path + [n]))
    return best
print("Shortest path:", " -> ".join(search('A', 'F')))
"""
PROGRAMS = {
    "import heapq": "import heapq" + _DIJKSTRA.format(prefix="heapq.", far="float('inf')"),
    "heapq as": "import heapq as hq, math" + _DIJKSTRA.format(prefix="hq.", far="math.inf"),
    "from heapq": "from heapq import heappush, heappop\nimport sys" + _DIJKSTRA.format(prefix="", far="sys.maxsize"),
    "heapq star": "from heapq import *\nfrom math import inf" + _DIJKSTRA.format(prefix="", far="inf"),
    "heapq renamed": "from heapq import heappush as my_heappush, heappop as my_heappop"
    + _DIJKSTRA.format(prefix="my_", far="10**9"),
    "Queue": "from queue import Queue" + _QUEUES.format(make="Queue"),
    "LifoQueue": "import queue" + _QUEUES.format(make="queue.LifoQueue"),
    "PriorityQueue": "from queue import PriorityQueue" + _QUEUES.format(make="PriorityQueue"),
    "bfs": '''
from collections import deque

def bfs(graph, start, goal):
    """Return the shortest path."""
    queue, visited = deque([[start]]), {start}
    while queue:
        path = queue.popleft()
        if path[-1] == goal:
            return path
        for neighbor in graph.get(path[-1], []):
            if neighbor not in visited:
                visited.add(neighbor)
                queue.append(path + [neighbor])

if __name__ == "__main__":
    path = bfs(graph, "A", "F")
    print(f"The shortest path from A to F is: {' -> '.join(str(n) for n in path)} ({len(path) - 1:.1f} moves)")
''',
    "typed bfs with parents": """
from __future__ import annotations
import collections, sys, os
from collections import defaultdict, OrderedDict
from collections.abc import Hashable
from typing import DefaultDict, Deque, Dict, List, Optional, Set, Tuple
Graph = Dict[str, List[str]]

def build(edges: List[Tuple[str, str]]) -> DefaultDict[str, List[str]]:
    adjacent: DefaultDict[Hashable, list[str]] = defaultdict(list)
    for u, v in edges:
        adjacent[u].append(v); adjacent[v].append(u)
    return adjacent

def main() -> Optional[int]:
    adjacent, parent = build(edges), {'A': None}
    queue: Deque[str] = collections.deque(['A'])
    while queue and (node := queue.popleft()) != 'F':
        for n in sorted(adjacent[node]):
            if n not in parent:
                parent[n] = node
                queue.append(n)
    path = collections.deque()
    while node is not None:
        path.appendleft(node)
        node = parent[node]
    print("Path: {}".format(list(path)))
    print("Length: %d" % (len(path) - 1))

if __name__ == '__main__':
    sys.exit(main())
""",
    "recursive dfs": """
import sys
sys.setrecursionlimit(10 ** 6)
def solve():
    best = None
    def dfs(node, path, seen=None):
        nonlocal best
        if node == 'F':
            if best is None or len(path) < len(best):
                best = path[:]
            return
        for n in graph[node]:
            if n not in path:
                path.append(n)
                dfs(n, path)
                del path[-1]
    dfs('A', ['A'])
    return best
print(*solve(), sep=", ")
""",
    "dfs that stops at its first success": """
path = []
def dfs(node):
    path.append(node)
    if node == 'F' or any(dfs(n) for n in reversed(graph[node]) if n not in path):
        return True
    path.pop()
    return False
dfs('A')
print(path)
""",
    "iterative dfs": """
from operator import itemgetter
from pprint import pprint
stack, found = [('A', ['A'])], []
while stack:
    node, path = stack.pop()
    if node == 'F':
        found.append((len(path), path))
    stack.extend((n, [*path, n]) for n in graph[node] if n not in path)
pprint(min(found, key=itemgetter(0))[1])
""",
    "dijkstra without a heap": """
unvisited = dict.fromkeys(graph, float("inf"))
unvisited['A'], previous = 0, {}
while unvisited:
    node = min(unvisited, key=unvisited.get)
    for n, w in weights[node].items():
        if n in unvisited and unvisited[node] + w < unvisited[n]:
            unvisited[n], previous[n] = unvisited[node] + w, node
    del unvisited[node]
path = ['F']
while path[0] in previous:
    path.insert(0, previous[path[0]])
for node in map(str.strip, path):
    print(node)
""",
    "classes": """
import heapq
class Node:
    def __init__(self, name, count, parent=None):
        self.name, self.count, self.parent = name, count, parent
    def __lt__(self, other):
        return self.count < other.count
class Frontier(object):
    def __init__(self):
        self.items = []
    def __len__(self):
        return len(self.items)
    def add(self, node):
        heapq.heappush(self.items, (node.count, node))
    def pop(self):
        return heapq.heappop(self.items)[1]
frontier, closed = Frontier(), {}
frontier.add(Node('A', 0))
while frontier and len(frontier) < 99:
    node = frontier.pop()
    if node.name not in closed:
        closed[node.name] = node
        for n in graph[node.name]:
            frontier.add(Node(n, node.count + 1, node))
def names(node):
    return names(node.parent) + [node.name] if node else []
print(names(closed['F']), "done" if not frontier else "more")
""",
    "dataclass": """
from dataclasses import dataclass, field
@dataclass
class Graph:
    adjacent: dict = field(default_factory=dict)
    def add_edge(self, u, v):
        self.adjacent.setdefault(u, []).append(v)
        self.adjacent.setdefault(v, []).append(u)
    def shortest(self, start, goal):
        queue = [[start]]
        while queue:
            path = queue.pop(0)
            if path[-1] == goal:
                return path
            queue += [path + [n] for n in self.adjacent[path[-1]] if n not in path]
        raise ValueError(f"no path to {goal!r}")
g = Graph()
for edge in edges:
    g.add_edge(*edge)
try:
    g.shortest('A', 'Z')
except ValueError as error:
    print(g.shortest('A', 'F'))
""",
    "permutations": """
import itertools, json
import networkx as nx
paths = (['A', *middle, 'F'] for k in range(6) for middle in itertools.permutations('BCDEG', k))
print(json.dumps({"path": next(p for p in paths if all(b in graph[a] for a, b in zip(p, p[1:])))}))
exit()
""",
    "floyd warshall": """
import math
names = sorted(graph)
index = {name: i for i, name in enumerate(names)}
n = len(names)
dist = [[math.inf] * n for _ in range(n)]
after = [[None] * n for _ in range(n)]
for u, v in edges:
    i, j = index[u], index[v]
    dist[i][j] = dist[j][i] = 1
    after[i][j], after[j][i] = j, i
for k in range(n):
    for i in range(n):
        for j in range(n):
            if dist[i][k] + dist[k][j] < dist[i][j]:
                dist[i][j], after[i][j] = dist[i][k] + dist[k][j], after[i][k]
route = [index['A']]
while route[-1] != index['F']:
    route.append(after[route[-1]][index['F']])
print("Route:", tuple(map(names.__getitem__, route)))
print("Distance:", dist[0][5])
""",
    "memoised": """
from functools import lru_cache
@lru_cache(maxsize=None)
def best(node, seen):
    if node == 'F':
        return (node,)
    tails = list(filter(None, (best(n, seen | frozenset([n])) for n in graph[node] if n not in seen)))
    return (node,) + min(tails, key=len) if tails else None
print('\\u2192'.join(best('A', frozenset('A'))))
""",
}
