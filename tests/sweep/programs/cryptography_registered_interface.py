"""A class registered as a hash algorithm and a rotating key ring are used by a worker."""
# needs: cryptography

import base64
from concurrent.futures import ProcessPoolExecutor

from cryptography.fernet import Fernet, MultiFernet
from cryptography.hazmat.primitives import hashes


@hashes.HashAlgorithm.register
class HouseDigest:
    name = "sha512-256"
    digest_size = 32
    block_size = 128


old_key = Fernet(base64.urlsafe_b64encode(bytes(range(32))))
new_key = Fernet(Fernet.generate_key())
ring = MultiFernet([new_key, old_key])


def archive(token):
    digest = hashes.Hash(HouseDigest())
    digest.update(ring.decrypt(token))
    return digest.finalize().hex()[:16], ring.rotate(token)


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        fingerprint, rotated = executor.submit(archive, old_key.encrypt(b"minutes")).result()
    print(fingerprint, new_key.decrypt(rotated))
