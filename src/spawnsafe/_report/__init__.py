"""`run --report`, `--trace` and `--verbose`: what workers cost, and whether they have helped.

`session` turns measuring on. `measuring` times the parent and `task_timer` the workers. At the end,
`verdicts` works the times out into figures and advice, and `output` writes those.
"""
