"""The interfaces between a task and the rest of seqrec, and the values that cross them.

`engine` has what the training loop needs of a task, `task` what the five stages need, `serving`
what the server and the batch commands need, `days` what screening needs, and `backtest` what that
command needs. Import the names from this package.
"""

from seqrec.contracts.backtest import Backtesting as Backtesting
from seqrec.contracts.backtest import PeriodRows as PeriodRows
from seqrec.contracts.backtest import Timeline as Timeline
from seqrec.contracts.days import DAY_REPORT as DAY_REPORT
from seqrec.contracts.days import Day as Day
from seqrec.contracts.days import DayReport as DayReport
from seqrec.contracts.days import DayStatus as DayStatus
from seqrec.contracts.days import IdleNight as IdleNight
from seqrec.contracts.days import Screening as Screening
from seqrec.contracts.days import ScreeningState as ScreeningState
from seqrec.contracts.engine import Criteria as Criteria
from seqrec.contracts.engine import Dataset as Dataset
from seqrec.contracts.engine import Epoch as Epoch
from seqrec.contracts.engine import Goal as Goal
from seqrec.contracts.engine import Logits as Logits
from seqrec.contracts.engine import Loss as Loss
from seqrec.contracts.engine import Metrics as Metrics
from seqrec.contracts.engine import Observer as Observer
from seqrec.contracts.engine import RateScaled as RateScaled
from seqrec.contracts.engine import Shardable as Shardable
from seqrec.contracts.engine import Split as Split
from seqrec.contracts.engine import Splittable as Splittable
from seqrec.contracts.engine import Trainable as Trainable
from seqrec.contracts.engine import Update as Update
from seqrec.contracts.engine import Validation as Validation
from seqrec.contracts.ranking import RankerKind as RankerKind
from seqrec.contracts.ranking import RankerReport as RankerReport
from seqrec.contracts.ranking import SourceRecall as SourceRecall
from seqrec.contracts.ranking import TwoStage as TwoStage
from seqrec.contracts.serving import SESSION_PREFIX as SESSION_PREFIX
from seqrec.contracts.serving import Answer as Answer
from seqrec.contracts.serving import Ask as Ask
from seqrec.contracts.serving import Explanation as Explanation
from seqrec.contracts.serving import ItemVectors as ItemVectors
from seqrec.contracts.serving import LiveEvent as LiveEvent
from seqrec.contracts.serving import LiveRecommender as LiveRecommender
from seqrec.contracts.serving import Mask as Mask
from seqrec.contracts.serving import PredictorLoader as PredictorLoader
from seqrec.contracts.serving import Recommender as Recommender
from seqrec.contracts.serving import RowPredictor as RowPredictor
from seqrec.contracts.serving import Speller as Speller
from seqrec.contracts.serving import SplitsUsers as SplitsUsers
from seqrec.contracts.serving import TakesContext as TakesContext
from seqrec.contracts.serving import WeightsName as WeightsName
from seqrec.contracts.task import CLUSTER as CLUSTER
from seqrec.contracts.task import USER_TABLE as USER_TABLE
from seqrec.contracts.task import USERS as USERS
from seqrec.contracts.task import Check as Check
from seqrec.contracts.task import EncodingTexts as EncodingTexts
from seqrec.contracts.task import Evaluation as Evaluation
from seqrec.contracts.task import Example as Example
from seqrec.contracts.task import Explaining as Explaining
from seqrec.contracts.task import Exporting as Exporting
from seqrec.contracts.task import FineTuning as FineTuning
from seqrec.contracts.task import JointScoring as JointScoring
from seqrec.contracts.task import Json as Json
from seqrec.contracts.task import Measured as Measured
from seqrec.contracts.task import Plot as Plot
from seqrec.contracts.task import Plotting as Plotting
from seqrec.contracts.task import Registered as Registered
from seqrec.contracts.task import Replaying as Replaying
from seqrec.contracts.task import Resampling as Resampling
from seqrec.contracts.task import Scoring as Scoring
from seqrec.contracts.task import Side as Side
from seqrec.contracts.task import Task as Task
from seqrec.contracts.task import Tested as Tested
from seqrec.contracts.task import Training as Training
from seqrec.contracts.task import VectorCache as VectorCache
