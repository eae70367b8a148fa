"""Has mypy check each built-in task against the contracts. No program imports this module.

`seqrec.tasks` imports a task's modules by name when they are needed, which mypy cannot follow.
Each task's `Training`, `Trainable` and `Evaluation` are checked too, as its functions' results.
"""

from seqrec import contracts
from seqrec.tables.reader import Reader
from seqrec.tasks.next_item import predictor as next_item_predictor
from seqrec.tasks.next_item import reader as next_item_reader
from seqrec.tasks.next_item import task as next_item_task
from seqrec.tasks.next_item.evaluation.evaluation import NextItemEvaluation
from seqrec.tasks.next_item.training.trainable import EventTrainable
from seqrec.tasks.rating import predictor as rating_predictor
from seqrec.tasks.rating import reader as rating_reader
from seqrec.tasks.rating import task as rating_task
from seqrec.tasks.rating.evaluation import RatingEvaluation
from seqrec.tasks.rating.training.trainable import RatingTrainable
from seqrec.tasks.rerank import predictor as rerank_predictor
from seqrec.tasks.rerank import reader as rerank_reader
from seqrec.tasks.rerank import task as rerank_task
from seqrec.tasks.rerank.evaluation import RerankEvaluation
from seqrec.tasks.rerank.model.fusion_in_t5 import FusionInT5
from seqrec.tasks.translate import predictor as translate_predictor
from seqrec.tasks.translate import reader as translate_reader
from seqrec.tasks.translate import task as translate_task
from seqrec.tasks.translate.model.transformer import DecoderOnly, Transformer
from seqrec.tasks.translate.training.trainable import TranslationTrainable


def _conforms(reader: Reader, task: contracts.Task, predictor: contracts.PredictorLoader) -> None:
    """Its parameters' types are the check."""


_conforms(next_item_reader, next_item_task, next_item_predictor)
_conforms(rating_reader, rating_task, rating_predictor)
_conforms(rerank_reader, rerank_task, rerank_predictor)
_conforms(translate_reader, translate_task, translate_predictor)

# The optional contracts. `isinstance` finds them by their methods' names, and checks no signature.
CRITERIA: list[type[contracts.Criteria]] = [EventTrainable, RatingTrainable, TranslationTrainable]
SPLITTABLE: list[type[contracts.Splittable]] = [Transformer, DecoderOnly]
JOINT_SCORING: list[type[contracts.JointScoring]] = [NextItemEvaluation]
REPLAYING: list[type[contracts.Replaying]] = [NextItemEvaluation]
RESAMPLING: list[type[contracts.Resampling]] = [NextItemEvaluation]
RATE_SCALED: list[type[contracts.RateScaled]] = [FusionInT5]
TWO_STAGE: list[type[contracts.TwoStage]] = [NextItemEvaluation]
PLOTTING: list[type[contracts.Plotting]] = [RatingEvaluation]
EXPORTING: list[type[contracts.Exporting]] = [RerankEvaluation]
FINE_TUNING: list[type[contracts.FineTuning]] = [RerankEvaluation]
RECOMMENDERS: list[type[contracts.Recommender]] = [rating_predictor.RatingPredictor]
ROW_PREDICTORS: list[type[contracts.RowPredictor]] = [rating_predictor.RatingPredictor]
SPELLERS: list[type[contracts.Speller]] = [
    rerank_predictor.RerankPredictor,
    translate_predictor.TranslationPredictor,
]
SPLITS_USERS: list[type[contracts.SplitsUsers]] = [next_item_predictor.NextItemPredictor]
