"""spaCy's pipe runs a closure as a component, with an extension registered at run time."""
# needs: spacy

import spacy
from spacy.language import Language
from spacy.tokens import Doc


def main():
    weights = {"fork": 2, "spawn": 5}
    Doc.set_extension("score", default=0)

    @Language.component("scorer")
    def scorer(doc):
        doc._.score = sum(weights.get(token.text, 0) for token in doc)
        return doc

    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    nlp.add_pipe("scorer")
    texts = ["fork or spawn. Either.", "spawn spawn", "neither"] * 2
    print([(d._.score, len(list(d.sents))) for d in nlp.pipe(texts, n_process=2, batch_size=2)])


if __name__ == "__main__":
    main()
