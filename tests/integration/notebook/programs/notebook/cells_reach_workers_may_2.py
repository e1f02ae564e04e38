with context.Pool(1) as pool:
    size, back = pool.apply(measure, (old,))
    print(size, type(back) is type(old), pool.apply(measure, (Point(),))[0])
with ProcessPoolExecutor(1, mp_context=context.get_context()) as executor:
    print(executor.submit(lambda: measure(old)[0]).result())
