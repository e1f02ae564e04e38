"""Records libraries as their imports left them, so that later changes can be found and named.

`importing` watches imports and fills the `baseline`, which reads objects through `storage`.
`paths` names a recorded object so that a worker can find its counterpart. What to do with a
change is decided in `_snapshot`.
"""
