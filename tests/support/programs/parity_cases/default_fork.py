import multiprocessing.context as context
context._default_context._default_context = context._concrete_contexts["fork"]
