import collections, sys
from concurrent.futures import ProcessPoolExecutor
class Node:
    def __init__(self, following):
        self.following = following
def length(node, queue=None):
    count = 0
    while node is not None:
        count, node = count + 1, node.following
    return queue.put(count) if queue else count
def chain(count):
    node = None
    for _ in range(count):
        node = Node(node)
    return node
def echo(value):
    return value
