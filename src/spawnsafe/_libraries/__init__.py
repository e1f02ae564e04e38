"""Records libraries as their imports left them, so that later changes can be found and named.

`importing` watches imports and fills the `baseline`, which reads objects through `storage`.
`paths` names a recorded object so that a worker can find its counterpart. The parent's `_snapshot`
carries the changes; a reusable DataLoader worker's `_launch.rollback` undoes them.
"""
