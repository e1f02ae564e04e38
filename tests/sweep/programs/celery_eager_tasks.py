"""Tasks run eagerly with the configuration of a module-level application."""
# needs: celery

from concurrent.futures import ProcessPoolExecutor

from celery import Celery

app = Celery("billing", broker="memory://", backend="cache+memory://")


@app.task(name="billing.total", bind=True)
def total(self, amount):
    return amount + self.app.conf.get("shipping_fee", 0)


def bill(amount):
    result = total.delay(amount)
    return result.state, result.get(timeout=5)


def main():
    app.conf.update(task_always_eager=True, task_eager_propagates=True, shipping_fee=4)
    print(bill(10))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(bill, 25).result())


if __name__ == "__main__":
    main()
