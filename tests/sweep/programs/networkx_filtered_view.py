"""Routes are found in a filtered view of a global graph."""
# needs: networkx

import multiprocessing

import networkx as nx

roads = nx.Graph()
open_roads = None


def route(target):
    return nx.shortest_path(open_roads, 0, target, weight="weight")


def main():
    global open_roads
    roads.add_weighted_edges_from((i, (i + 1) % 8, i + 1) for i in range(8))
    closed = {2}
    open_roads = nx.subgraph_view(roads, filter_node=lambda node: node not in closed)
    print(route(1))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(route, [3]))


if __name__ == "__main__":
    main()
