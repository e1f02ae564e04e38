"""`spawnsafe check`: what would go wrong under stock spawn, found in one run of the program.

Nothing is imported twice. What a fresh import would give is noted as the program's own imports
end. Each start is compared with that, and the worker is watched for a use of what differs.
"""
