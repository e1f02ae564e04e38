"""A shared round-trip instance keeps quotes, comments and indentation."""
# needs: ruamel.yaml

import io
import multiprocessing

from ruamel.yaml import YAML

yaml = YAML()
yaml.preserve_quotes = True
yaml.explicit_start = True
yaml.indent(mapping=4, sequence=6, offset=4)


def add_step(name):
    document = yaml.load("name: 'build'  # keep\nsteps:\n- lint\n")
    document["steps"].append(name)
    output = io.StringIO()
    yaml.dump(document, output)
    return output.getvalue()


def main():
    print(add_step("test"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(add_step, ("deploy",)))


if __name__ == "__main__":
    main()
