# needs: google, google.protobuf
from concurrent.futures import ProcessPoolExecutor

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

F = descriptor_pb2.FieldDescriptorProto
proto = descriptor_pb2.FileDescriptorProto(name="sensor.proto", package="iot", syntax="proto3")
msg = proto.message_type.add(name="Reading")
msg.field.add(name="site", number=1, type=F.TYPE_STRING, label=F.LABEL_OPTIONAL)
msg.field.add(name="values", number=2, type=F.TYPE_SINT32, label=F.LABEL_REPEATED)
descriptor_pool.Default().Add(proto)
Reading = message_factory.GetMessageClass(
    descriptor_pool.Default().FindMessageTypeByName("iot.Reading")
)

DEFAULTS = Reading()
DEFAULTS.site = "unknown"


def encode(text):
    reading = Reading()
    reading.CopyFrom(DEFAULTS)
    json_format.Parse(text, reading)
    return reading.site, sum(reading.values), reading.SerializeToString().hex()


if __name__ == "__main__":
    lines = ['{"site": "roof", "values": [3, -4, 9]}', '{"values": [100, 200]}', '{"site": "lab"}']
    with ProcessPoolExecutor(2) as ex:
        for row in ex.map(encode, lines):
            print(row)
