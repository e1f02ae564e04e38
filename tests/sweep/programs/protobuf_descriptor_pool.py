"""A message type added to the default pool is looked up by name."""
# needs: google.protobuf

import multiprocessing

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def encode(quantity):
    descriptor = descriptor_pool.Default().FindMessageTypeByName("shop.Order")
    order = message_factory.GetMessageClass(descriptor)(quantity=quantity)
    return order.SerializeToString().hex()


def main():
    file = descriptor_pb2.FileDescriptorProto(name="shop.proto", package="shop")
    field = file.message_type.add(name="Order").field.add(name="quantity", number=1)
    field.type, field.label = field.TYPE_INT32, field.LABEL_OPTIONAL
    descriptor_pool.Default().Add(file)
    print(encode(1))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(encode, [300]))


if __name__ == "__main__":
    main()
