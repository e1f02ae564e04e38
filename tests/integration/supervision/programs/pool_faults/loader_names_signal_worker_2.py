for collate in (die, die_while_sending):
    batches = iter(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=collate))
    context.active_children()[0].join() if context.active_children() else None
    try:
        next(batches)
    except RuntimeError as error:
        print("unexpectedly" in str(error), "SIGKILL" in str(error.__cause__))
