"""Reading what the evaluate stage stored, without loading the code that made it."""

from seqrec.contracts import Json

MODEL = "model"


def model_metrics(results: Json) -> Json:
    return {
        split: results[split] and results[split]["metrics"][MODEL] for split in ("valid", "test")
    }
