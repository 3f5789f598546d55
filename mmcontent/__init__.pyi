# The public names. `__init__.py` reads this list.

from .api import train as train
from .config.schema import Recipe as Recipe
from .encoders.encoder import Encoder as Encoder
from .encoders.families import FAMILIES as FAMILIES
from .encoders.loading import load_encoder as load_encoder
from .encoders.model import Model as Model
from .encoders.model import load as load
from .encoders.model import wrap as wrap
from .encoders.tower import Stage as Stage
from .encoders.tower import Tower as Tower
from .encoders.tuning import TUNING_MODES as TUNING_MODES
from .encoders.tuning import TuningMode as TuningMode
from .evaluation.api import evaluate_boxes as evaluate_boxes
from .evaluation.api import evaluate_identity as evaluate_identity
from .evaluation.api import evaluate_suite as evaluate_suite
from .evaluation.api import evaluate_zeroshot as evaluate_zeroshot
from .export.api import export_model as export_model
from .export.base import EXPORTERS as EXPORTERS
from .export.base import Exporter as Exporter
from .export.base import ExportOptions as ExportOptions
from .export.base import ExportOutput as ExportOutput
from .losses.instance import InstanceLoss as InstanceLoss
from .losses.terms import LOSS_TERMS as LOSS_TERMS
from .losses.terms import LossInputs as LossInputs
from .losses.terms import LossTerm as LossTerm
from .sampling.sampler import InstanceSampler as InstanceSampler
from .search.clusters import cluster as cluster
from .search.gallery import Gallery as Gallery
from .search.identification import identify as identify
from .search.matches import Match as Match
from .search.subspaces import Subspace as Subspace
from .training.loop import Callback as Callback
from .training.trainer import Trainer as Trainer
from .utils.errors import UserError as UserError
from .variants.api import make_variants as make_variants
from .variants.engines.base import ENGINES as ENGINES
from .variants.engines.base import Engine as Engine
from .variants.engines.base import VariantSpec as VariantSpec
from .variants.generation import VariantSet as VariantSet
from .variants.masks.cutouts import Source as Source
from .variants.store import GeneratedImage as GeneratedImage
from .variants.store import GenerationFailure as GenerationFailure

__version__: str
