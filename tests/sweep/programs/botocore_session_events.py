"""A session keeps its configuration and event handlers."""
# needs: botocore

from concurrent.futures import ProcessPoolExecutor

import botocore.session
from botocore.validate import ParamValidator

session = botocore.session.get_session()


def check(params):
    replies = session.emit("audit.sqs", params=params)
    shape = session.get_service_model("sqs").operation_model("SendMessage").input_shape
    report = ParamValidator().validate(params, shape).generate_report()
    return session.get_config_variable("region"), [r for _, r in replies], report


def main():
    session.set_config_variable("region", "eu-north-1")
    session.register("audit", lambda params, **kwargs: sorted(params))
    print(check({"QueueUrl": "jobs", "MessageBody": "hello"}))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(check, {"MessageBody": "hello"}).result())


if __name__ == "__main__":
    main()
