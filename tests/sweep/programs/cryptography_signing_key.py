"""A key generated at startup signs messages that the parent verifies."""
# needs: cryptography

import multiprocessing

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

key = None


def verify(message, signature):
    key.public_key().verify(signature, message)
    return f"{message.decode()} verified, {len(key.sign(message))} byte signature"


def main():
    global key
    key = Ed25519PrivateKey.generate()
    print(verify(b"hello", key.sign(b"hello")))
    with multiprocessing.Pool(1) as pool:
        print(
            pool.apply(
                verify,
                (
                    b"invoice",
                    key.sign(b"invoice"),
                ),
            )
        )


if __name__ == "__main__":
    main()
