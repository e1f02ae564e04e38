"""Knows libraries as their imports leave them, so that changes can be found and named.

`importing` notes the program's imports. The `baseline` has what they leave, and reads objects
through `storage`. `recording` fills it as imports end. At its first start the parent fills it by
`matching` its objects with the `description` that a fresh import gives of its own.
`paths` names a recorded object so that a worker can find its counterpart. The parent's `_snapshot`
carries the changes; a reusable DataLoader worker's `_launch.rollback` undoes them.
"""
