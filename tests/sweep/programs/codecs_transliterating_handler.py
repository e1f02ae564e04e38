"""An error handler and an encoding alias are registered for an old label printer."""

import codecs
import multiprocessing as mp

SPELLINGS = {"ü": "ue", "ö": "oe", "ß": "ss", "€": "EUR"}


def spell_out(error):
    text = error.object[error.start : error.end]
    return "".join(SPELLINGS.get(char, "?") for char in text), error.end


def find_codec(name):
    return codecs.lookup("ascii") if name == "label_printer" else None


codecs.register_error("spell_out", spell_out)
codecs.register(find_codec)


def print_labels(labels):
    for label in labels:
        print(label.encode("label_printer", "spell_out"))


if __name__ == "__main__":
    job = mp.Process(target=print_labels, args=(["Größe 42", "Müsli 3 €"],))
    job.start()
    job.join()
    print("exit code", job.exitcode)
